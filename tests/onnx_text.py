"""Small ONNX models from ONNX's text syntax."""

import numpy as np
import onnx
from onnx import numpy_helper

from tractlab.device.ort import onnx_runtime


def parsed(text, opset=17, **weights):
    """`text` is a graph, then any functions of the domain `local`. Keyword arguments become weights."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return model


def on_onnxruntime(model, inputs):
    options = onnx_runtime().SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnx_runtime().InferenceSession(model.SerializeToString(), options).run(None, inputs)
