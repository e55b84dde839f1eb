// A runner for graphcert's `command` backend, on the WebAssembly build of ONNX Runtime.
//
//   npm install onnxruntime-web onnx-proto
//   graphcert run --backend "command:run=node runner.mjs,serve=true"
//
// Given a folder, it runs that one. Given none, it serves the folders that come on its standard input.
import fs from "node:fs";
import readline from "node:readline";
import proto from "onnx-proto";
import * as ort from "onnxruntime-web";

const { TensorProto } = proto.onnx;
const UNSUPPORTED = 77;
// By ONNX's code for the element type.
const TYPES = {
  1: ["float32", Float32Array], 2: ["uint8", Uint8Array], 3: ["int8", Int8Array], 4: ["uint16", Uint16Array],
  5: ["int16", Int16Array], 6: ["int32", Int32Array], 7: ["int64", BigInt64Array], 9: ["bool", Uint8Array],
  10: ["float16", Uint16Array], 11: ["float64", Float64Array], 12: ["uint32", Uint32Array], 13: ["uint64", BigUint64Array],
};
const REFUSAL = /ERROR_CODE: 9,|not a registered|unsupported|not (currently |yet )?support|only supports?/i;
ort.env.wasm.numThreads = 1;

function readTensor(path) {
  const { dataType, dims, rawData } = TensorProto.decode(fs.readFileSync(path));
  if (!(dataType in TYPES)) throw new Error(`unsupported element type ${dataType}`);
  const [type, Elements] = TYPES[dataType];
  return new ort.Tensor(type, new Elements(Uint8Array.from(rawData).buffer), dims.map(Number));
}

function writeTensor(path, { type, dims, data }) {
  const dataType = Number(Object.keys(TYPES).find((code) => TYPES[code][0] === type));
  if (!dataType) throw new Error(`unsupported element type ${type}`);
  const rawData = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  fs.writeFileSync(path, TensorProto.encode({ dataType, dims, rawData }).finish());
}

async function runFolder(folder) {
  let session;
  try {
    session = await ort.InferenceSession.create(fs.readFileSync(`${folder}/model.onnx`), { logSeverityLevel: 4 });
    for (let n = 0; fs.existsSync(`${folder}/test_data_set_${n}`); n++) {
      const data = `${folder}/test_data_set_${n}`;
      const inputs = session.inputNames.map((name, i) => [name, readTensor(`${data}/input_${i}.pb`)]);
      const outputs = await session.run(Object.fromEntries(inputs));
      session.outputNames.forEach((name, i) => writeTensor(`${data}/output_${i}.pb`, outputs[name]));
    }
    return 0;
  } catch (error) {
    console.error(String(error.message ?? error));
    return REFUSAL.test(error.message) ? UNSUPPORTED : 1;
  } finally {
    await session?.release();
  }
}

if (process.argv[2]) {
  process.exitCode = await runFolder(process.argv[2]);
} else {
  for await (const folder of readline.createInterface({ input: process.stdin })) {
    console.log(`done ${await runFolder(folder)}`);
  }
}
