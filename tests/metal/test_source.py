"""Every kernel's Metal source through both clang checks, and proof that the checks catch what they are there for."""

import re

import pytest

from tests.metal import standin
from tractlab.core.view import View
from tractlab.device.gpu.metalbase import STANDARD_LIBRARY
from tractlab.device.gpu.source import assemble, kernel_files
from tractlab.device.trial import variants
from tractlab.tasks.copy import Copy
from tractlab.tasks.examples import examples

pytestmark = standin.needed
clang = pytest.importorskip("tests.metal.clang")
host = pytest.importorskip("tests.metal.host")


def sources(task, edits=None):
    device = standin.open_device("metal")
    for knobs in variants(device, task):
        for launch in device.launches(task, knobs):
            yield STANDARD_LIBRARY + assemble(task, launch, device.driver.prelude, edits)


@pytest.mark.parametrize("family", examples())
def test_a_family_is_valid_metal(family):
    texts = [source for task in examples()[family] for source in sources(task)]
    assert texts
    for source in texts:
        clang.check_cpp14(source)
        clang.check_opencl(source)


def test_the_examples_reach_every_kernel_file():
    texts = [source for tasks in examples().values() for task in tasks for source in sources(task)]
    reached = {name for source in texts for name in re.findall(r'#line 1 "(.*)"', source)}
    assert {name for name in kernel_files() if not name.startswith("prelude/")} - reached == {"probe.c", "differ.c"}


def test_wide_offsets_are_valid_metal():
    view = View.dense("uint8", (2**32,))
    (source,) = sources(Copy(view, view))
    assert "#define WIDE 1" in source
    clang.check_cpp14(source)
    clang.check_opencl(source)


def planted(before="", inside=""):
    view = View.dense("float32", (8,))
    (source,) = sources(Copy(view, view), {"copy/direct.c": f"{before}\nKERNEL {{ {inside} }}"})
    return source


def complaints(source):
    """By check, what it refuses a source for."""
    found = {}
    for name, check in {"c++": clang.check_cpp14, "opencl": clang.check_opencl}.items():
        try:
            check(source)
        except clang.Refused as refusal:
            found[name] = str(refusal)
    return found


BOTH, OPENCL = {"c++", "opencl"}, {"opencl"}
FAULTS = {
    "dropped address space": (BOTH, "FUNCTION void f(x_t const *p) {}", "f(x);"),
    "wrong address space": (BOTH, "FUNCTION void f(PRIVATE x_t const *p) {}", "f(x);"),
    "private pointer with no address space": (OPENCL, "FUNCTION void f(float *p) {}", "float v; f(&v);"),
    "cast that drops the address space": (OPENCL, "", "y[0] = *(const uint *)x;"),
    "cast across address spaces": (OPENCL, "", "y[0] = *(SHARED const uint *)x;"),
    "kernel pointer with no address space": (OPENCL, "kernel void other(float *p) {}", ""),
    "write to constant": (BOTH, "constant int table[] = {1};", "table[0] = 2;"),
    "global that is not constant": (OPENCL, "int total = 0;", ""),
    "static local": (OPENCL, "", "static int total = 0;"),
    "threadgroup array in a helper": (OPENCL, "", "threadgroup float tile[4];"),
    "double": (BOTH, "", "double v = 1;"),
    "long long": (OPENCL, "", "long long v = 1;"),
    "implicit vector conversion": (BOTH, "", "metal::vec<int, 4> a = 1; metal::vec<float, 4> b = a;"),
    "max(int, uint)": (BOTH, "", "y[0] = metal::max(1, 2u);"),
    "fabs(int)": (BOTH, "", "y[0] = fabs(at.lane);"),
    "function that Metal lacks": (BOTH, "", "y[0] = erf(1.0f);"),
    "variable called kernel": (BOTH, "", "int kernel = 3;"),
    "variable called half": (OPENCL, "", "int half = 3;"),
    "variable called vertex": (BOTH, "", "int vertex = 3;"),
    "function called main": (BOTH, "FUNCTION void main() {}", ""),
    "lambda": (OPENCL, "", "auto f = [](int v) { return v; };"),
    "derived class": (OPENCL, "struct A {}; struct B : A {};", ""),
    "variable-length array": (BOTH, "", "float v[at.lane + 1];"),
    "uint3 built-in beside uint ones": (BOTH, "kernel void other(uint3 p [[thread_position_in_threadgroup]]) {}", ""),
}


def test_the_ground_for_planted_faults_is_clean():
    assert not complaints(planted("FUNCTION void f(PRIVATE float *p) {}", "float v; f(&v); y[0] = x[0];"))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    catchers, before, inside = FAULTS[fault]
    assert set(complaints(planted(before, inside))) == catchers


def test_a_repeated_buffer_index_is_caught():
    with pytest.raises(clang.Refused, match="used twice"):
        host.Library(planted().replace("ran_with_ [[buffer(1)]]", "ran_with_ [[buffer(2)]]"))


def test_a_define_ahead_of_the_standard_library_is_caught():
    assert set(complaints("#define N 4\n" + planted())) == BOTH
