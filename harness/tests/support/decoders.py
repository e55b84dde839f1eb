"""An int4 decoder with random weights, in the form that onnxruntime-genai's model builder writes."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK = 32


class _Writer:
    """Writes each weight to the data file as soon as it is made, so that a model may be larger than memory."""

    def __init__(self, data):
        self.data, self.nodes, self.weights, self.rng = data, [], [], np.random.default_rng(0)

    def weight(self, name, array):
        tensor = numpy_helper.from_array(array, name)
        if array.size > 64:
            onnx.external_data_helper.set_external_data(tensor, "model.data", self.data.tell(), array.nbytes)
            self.data.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        self.weights.append(TensorProto.FromString(tensor.SerializeToString()))
        return name

    def node(self, op, name, *inputs, outputs=None, domain="com.microsoft", **attributes):
        self.nodes.append(helper.make_node(op, inputs, outputs or [name], name, domain=domain, **attributes))
        return self.nodes[-1].output[0]

    def plain(self, op, name, *inputs, **attributes):
        return self.node(op, name, *inputs, domain="", **attributes)

    def packed(self, name, shape, blocks, spread):
        codes = np.frombuffer(self.rng.bytes(int(np.prod(shape))), np.uint8).reshape(shape)
        # The codes average a half below their zero point, so scales of either sign keep the rows unbiased.
        scales = self.rng.choice([-spread / 4.6, spread / 4.6], (shape[0], blocks)).astype(np.float32)
        return self.weight(f"{name}.codes", codes), self.weight(f"{name}.scales", scales)

    def dense(self, name, x, depth, columns):
        weights = self.packed(name, (columns, depth // BLOCK, BLOCK // 2), depth // BLOCK, depth**-0.5)
        return self.node("MatMulNBits", name, x, *weights, K=depth, N=columns, block_size=BLOCK, accuracy_level=4)


def write_int4_decoder(folder, layers=2, width=64, inner=128, heads=4, shared=2, words=96):
    folder.mkdir(parents=True, exist_ok=True)
    size, declare = width // heads, helper.make_tensor_value_info
    inputs = [
        declare("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        declare("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
    ]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch_size", "sequence_length", words])]
    with (folder / "model.data").open("wb") as data:
        w = _Writer(data)
        one, axis = w.weight("one", np.array(1)), w.weight("axis", np.array([1]))
        last = w.plain("Sub", "last", w.plain("ReduceSum", "count", "attention_mask", axis, keepdims=0), one)
        total = w.plain("Gather", "total", w.plain("Shape", "shape", "attention_mask"), one)
        lengths = [w.plain("Cast", f"{each}32", each, to=TensorProto.INT32) for each in (last, total)]
        angles = np.outer(np.arange(256), 10_000.0 ** (-np.arange(0, size, 2) / size))
        tables = [w.weight(each.__name__, each(angles).astype(np.float32)) for each in (np.cos, np.sin)]
        gain = w.weight("gain", w.rng.uniform(0.5, 1.5, width).astype(np.float32))
        codes, scales = w.packed("embedding", (words, width // 2), width // BLOCK, 1)
        stream = w.node("GatherBlockQuantized", "embedding", codes, "input_ids", scales, block_size=BLOCK)
        x = w.plain("SimplifiedLayerNormalization", "norm", stream, gain, epsilon=1e-5)

        def added(name, stream, y):
            results = [name, "", "", f"{name}.sum"]
            w.node("SkipSimplifiedLayerNormalization", name, stream, y, gain, outputs=results, epsilon=1e-5)
            return results[3], name

        for at in range(layers):
            pasts, presents = ([f"{stem}.{at}.key", f"{stem}.{at}.value"] for stem in ("past_key_values", "present"))
            for values, names, length in ((inputs, pasts, "past"), (outputs, presents, "total")):
                shape = ["batch_size", shared, f"{length}_sequence_length", "kv_cache_dim"]
                values += [declare(name, TensorProto.FLOAT, shape) for name in names]
            operands = w.dense(f"{at}.qkv", x, width, (heads + 2 * shared) * size), "", "", *pasts, *lengths, *tables
            settings = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": 1, "outputs": [f"{at}.y", *presents]}
            attended = w.node("GroupQueryAttention", f"{at}.attention", *operands, **settings)
            stream, x = added(f"{at}.middle", stream, w.dense(f"{at}.out", attended, width, width))
            gate, up = (w.dense(f"{at}.{name}", x, width, inner) for name in ("gate", "up"))
            gate = w.plain("Mul", f"{at}.silu", gate, w.plain("Sigmoid", f"{at}.sigmoid", gate))
            down = w.dense(f"{at}.down", w.plain("Mul", f"{at}.gated", gate, up), inner, width)
            stream, x = added(f"{at}.end", stream, down)
        w.dense("logits", x, width, words)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, w.weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    return folder / "model.onnx"
