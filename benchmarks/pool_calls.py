"""What the array functions cost on the CPU beside their kernels: `python -m benchmarks.pool_calls`."""

import os
import statistics
import tempfile
import time
from functools import partial

import numpy as np

import tractlab as tl
from benchmarks.pool_cases import read
from tractlab.measure.timer import clock, race

LAYOUT_SHAPES = [
    (1, 3, 224, 224),
    (1, 3, 1080, 1920),
    (1, 24, 320, 320),
    (1, 64, 112, 112),
    (1, 768, 17, 17),
    (16, 256, 28, 28),
]


def first_calls() -> None:
    tiny = np.ones((1, 1, 2, 2), np.float32)
    start = time.perf_counter()
    tl.max_pool(tiny, 2)
    print(f"first call of the process, with its imports: {(time.perf_counter() - start) * 1e3:.0f} ms")
    times = {}
    for case in [*read("suite"), *read("untuned")]:
        for layout in ("NCHW", "NHWC"):
            pool, x = case.pool(layout), np.ones(case.shape(layout, 1), np.float32)
            start = time.perf_counter()
            pool(x)
            times[f"{case.name} {layout}"] = (time.perf_counter() - start) * 1e3
    median, worst = statistics.median(times.values()), max(times, key=times.__getitem__)
    print(f"first call on a new shape: median {median:.0f} ms, worst {times[worst]:.0f} ms ({worst})")


def repeated_calls() -> None:
    x, out = np.ones((1, 4, 8, 8), np.float32), np.ones((1, 4, 4, 4), np.float32)
    calls = {
        "max_pool(x, 2)": partial(tl.max_pool, x, 2),
        "max_pool(x, [2, 2])": partial(tl.max_pool, x, [2, 2]),
        "max_pool(x, 2, out=out)": partial(tl.max_pool, x, 2, out=out),
        "pool(x)": partial(tl.Pool("max", 2), x),
    }
    for name, call in calls.items():
        print(f"repeated {name} on a tiny array: {clock(call, 0.1).median * 1e6:.1f} us")


def numpy_layout(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(axes))


def layouts() -> None:
    print("convert_layout on one thread, times as fast as NumPy:")
    for dtype in ("float32", "float16", "uint8"):
        for source, target, axes in (("NCHW", "NHWC", (0, 2, 3, 1)), ("NHWC", "NCHW", (0, 3, 1, 2))):
            leads = []
            for shape in LAYOUT_SHAPES:
                x = np.ones(tl.Pool("max", 1, layout=source).axes.arrange(shape), dtype)
                ours = partial(tl.convert_layout, x, source, target, threads=1)
                assert np.array_equal(ours(), numpy_layout(x, axes))
                times = race({"ours": ours, "numpy": partial(numpy_layout, x, axes)}, 0.05)
                leads.append(times["numpy"].over(times["ours"]).median)
            each = " ".join(f"{lead:5.1f}" for lead in leads)
            print(f"  {dtype:8}{source} to {target}: {each}   geometric mean {statistics.geometric_mean(leads):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cold:
        os.environ["TRACTLAB_CACHE_DIR"] = cold
        first_calls()
        repeated_calls()
        layouts()
