"""`tl.backend` under ONNX's own tests."""

import io
import unittest

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import tractlab as tl
from tests import onnx_suite
from tests.onnx_text import parsed
from tractlab.ops.registry import RULES

MAY_FAIL = 1954 - 1890


def test_node_cases_on_the_cpu():
    outcomes = [onnx_suite.outcome(case, "cpu") for case in onnx_suite.cases()]
    assert onnx_suite.ours(outcomes) == {}
    failed = [found.name for found in outcomes if found.plain and found.failure]
    assert len(failed) <= MAY_FAIL, failed


def test_a_node_case_of_each_op_with_a_kernel(device):
    """A driver takes too long to compile them all here; `python -m tests.onnx_suite DEVICE` does."""
    if device == "cpu":
        pytest.skip("every case runs on the CPU")
    single = (case for case in onnx_suite.cases() if len(case.model.graph.node) == 1)
    last = {op: case for case in single if (op := case.model.graph.node[0].op_type) in RULES}
    assert onnx_suite.ours(onnx_suite.outcome(case, device) for case in last.values()) == {}


def test_onnx_s_runner_accepts_the_module():
    onnx_suite.cases()
    runner = onnx.backend.test.BackendTest(tl.backend, __name__)
    tests = runner.test_cases["OnnxBackendSimpleModelTest"]
    # Gradient is for training, and StringNormalizer needs a locale that few machines have.
    names = [name for name in dir(tests) if name.endswith("_cpu") and "gradient" not in name and "strnorm" not in name]
    result = unittest.TextTestRunner(io.StringIO()).run(unittest.TestSuite(map(tests, names)))
    assert (result.errors, result.failures, result.skipped) == ([], [], [])
    assert result.testsRun > 10


def test_run_node():
    node = helper.make_node("MaxPool", ["x"], ["y", "where"], kernel_shape=[2])
    outputs = tl.backend.run_node(node, [np.float32([[[1, 3, 2]]])])
    assert (outputs[0].tolist(), outputs["where"].tolist()) == ([[[3, 3]]], [[[1, 1]]])


def test_compatibility():
    assert not tl.backend.supports_device("TPU")
    assert tl.backend.is_compatible(parsed("g (float x) => (float y) { y = Sin(x) }"))
    assert not tl.backend.is_compatible(parsed("g (float x) => (float y) { y = local.Mystery(x) }"))
