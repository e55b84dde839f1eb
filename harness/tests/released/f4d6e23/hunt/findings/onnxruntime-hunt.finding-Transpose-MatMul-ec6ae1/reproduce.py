import numpy as np
import onnx

import onnxruntime as ort


def build(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, ['CPUExecutionProvider'])
    return lambda inputs: session.run(None, inputs)


model = onnx.parser.parse_model('''
<
   ir_version: 7,
   opset_import: ["" : 13],
   producer_name: "graphcert"
>
case (float[2,2] t0) => (float[2] t3) 
   <float[2] t2 =  {1,1}>
{
   t1 = Transpose (t0)
   t3 = MatMul (t1, t2)
}
''')
run = build(model)
outputs = run({
    't0': np.array([1.0, 1.0, -0.0, -0.0], 'float32').reshape([2, 2]),
})
y = np.asarray(outputs[0])
assert (y.dtype.name, y.shape) == ('float32', (2,)), (y.dtype, y.shape)
x = np.float32(y[0])
assert x == np.float32(1.0), f"{x} must be 1.0"
x = np.float32(y[1])
assert x == np.float32(1.0), f"{x} must be 1.0"
