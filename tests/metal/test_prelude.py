"""The prelude's arithmetic under fast math, against NumPy, on every pair of awkward values."""

import numpy as np
import pytest

from tests.metal import standin
from tractlab.core.view import View
from tractlab.device.base import Address, Call
from tractlab.device.check import place
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.formula import apply, argument

pytestmark = standin.needed

NANS = np.array([0x7FC00000, 0xFFC00000, 0x7F800001, 0xFF800001, 0xFFFFFFFF], np.uint32).view(np.float32)
SIZES = np.array([0, 1e-45, 1e-20, 0.4999, 0.5, 1, 2, 3.5, 50, 3.4e38, np.inf], np.float32)
VALUES = np.concatenate([NANS, SIZES, -SIZES])
A, B = argument(0), argument(1)


def evaluated(formula, *arrays):
    device = standin.open_device("metalcompute")
    view = View.dense("float32", arrays[0].shape)
    task = Elementwise(formula, (view,) * len(arrays), view)
    target, result = Address(device.allocate(view.nbytes)), np.empty_like(arrays[0])
    device.record([Call(device.compile(task), (*(place(device, view, a) for a in arrays), target))]).run()
    device.read(target, result)
    with np.errstate(all="ignore"):
        return result, task.reference(arrays)[0]


@pytest.mark.parametrize(
    "formula",
    [
        apply("max", A, B),
        apply("min", A, B),
        apply("if_less", A, B, 1, 2),
        apply("max", apply("min", A, np.inf), B),
        apply("if_less", A, B, -np.inf, np.nan),
        apply("if_less", A, np.inf, B, 0),
        apply("max", A + B, 0),
    ],
    ids=str,
)
def test_comparisons_are_exact(formula):
    np.testing.assert_array_equal(*evaluated(formula, *(grid.copy() for grid in np.meshgrid(VALUES, VALUES))))


def test_erf_is_accurate_everywhere():
    x = np.concatenate([VALUES, np.linspace(-6, 6, 4001, dtype=np.float32)])
    np.testing.assert_allclose(*evaluated(apply("erf", A), x), rtol=2e-6, atol=1e-44)
