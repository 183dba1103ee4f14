"""ONNX Runtime as the oracle for graphs of ordinary ops."""

import numpy as np

from tractlab import testing
from tractlab.device.ort import onnx_runtime
from tractlab.model import load


def normal(*shape, seed=0, dtype="float32"):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def expected(proto, inputs):
    ort = onnx_runtime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, inputs)


def checked_plan(nodes, inputs, constants=None, outputs=None, opset=21, tolerance=None, **options):
    """A plan of the graph, once it has given ONNX Runtime's answers."""
    proto = testing.graph_proto(nodes, inputs, constants, outputs, opset)
    plan = load(proto).compile(**{"device": "cpu", **options})
    for got, wanted in zip(plan.run(inputs).values(), expected(proto, inputs), strict=True):
        assert got.dtype == wanted.dtype
        assert got.flags.c_contiguous
        testing.assert_close(got, wanted, tolerance)
    return plan


def ops_of(plan):
    return [step.op for step in plan.steps if step.nodes]
