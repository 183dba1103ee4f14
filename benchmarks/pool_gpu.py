"""Pooling on an NVIDIA GPU beside PyTorch eager, cuDNN, torch.compile, tract's scheme and a copy.

Every contender is a CUDA graph of one call after another, over buffers that rotate past the L2 cache, timed on the
device. tractlab's graphs hide each launch behind the kernel before; `unhidden` is the same kernel without that, as the
peers run. The copy is the faster of PyTorch's and tractlab's, launch hidden, for the bytes that the pool moves.
`call` and `eager_call` have no graph: they are the public functions on PyTorch tensors, one call after another.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pandas as pd
import torch
from torch import Tensor

import tractlab as tl
from benchmarks import gpu_peers, pool_cases
from benchmarks.pool_cases import Case
from tractlab.core.view import View
from tractlab.device.array import from_dlpack
from tractlab.device.base import Address, Knobs, Request
from tractlab.device.calls import program_of
from tractlab.device.registry import find_device
from tractlab.measure.timer import SelfTimed, race
from tractlab.tasks.base import Task
from tractlab.tasks.copy import Copy

FORMS = list(itertools.product(("NCHW", "NHWC"), ("float32", "float16")))
GROUPS = (("suite", 32), ("suite", 1), ("untuned", 32))
CALLS = 64
"""Enough to pass the L2 cache wherever the GPU, not the host, sets the pace."""


def timed(replay: Callable[[], object], calls: int, keep: object) -> SelfTimed:
    """Seconds per call. The first replay keeps the GPU busy while the host enqueues the second."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def seconds(keep: object = keep) -> float:
        replay()
        start.record()
        replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / calls

    return SelfTimed(seconds)


def theirs(peer: gpu_peers.Peer, inputs: Sequence[Tensor]) -> SelfTimed:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        graph.capture_begin()
        outputs = [peer(x) for x in inputs]
        graph.capture_end()
    return timed(graph.replay, len(inputs), outputs)


def ours(task: Task, inputs: Sequence[Tensor], knobs: Knobs | None = None, hide: bool = True) -> SelfTimed:
    device: Any = find_device("cuda")
    kernel = device.compile(task, knobs)
    operands = [(from_dlpack(x).address, Address(device.allocate(task.outputs[0].nbytes))) for x in inputs]
    usual, device.driver.overlap = device.driver.overlap, device.driver.overlap and hide
    program = program_of(device, kernel, *operands)
    device.driver.overlap = usual
    return timed(program.run, len(inputs), program)


def called(function: gpu_peers.Peer, inputs: Sequence[Tensor]) -> SelfTimed:
    def replay() -> None:
        for x in inputs:
            function(x)

    return timed(replay, len(inputs), None)


def floor_of(task: Task) -> Copy:
    return Copy(*[View.dense("float32", (task.nbytes // 32 * 4,))] * 2)


def measure(group: str, batch: int, case: Case, layout: str, dtype: str, with_compile: bool) -> dict[str, Any]:
    pool = case.pool(layout)
    task = pool.task(case.shape(layout, batch), dtype)
    count = max(4, math.ceil(3 * torch.cuda.get_device_properties().L2_cache_size / task.nbytes))
    inputs = gpu_peers.tensor(case, batch * count, layout, dtype).split(batch)
    x = inputs[0]

    peers: dict[str, gpu_peers.Peer] = {}
    if group == "suite":
        peers = {"eager": lambda x: gpu_peers.eager(case, x), "cudnn": gpu_peers.cudnn(case)}
        peers |= {"compile": gpu_peers.compiled(case)} if with_compile and batch > 1 else {}
    expected = gpu_peers.eager(case, x.double()).to(x.dtype)
    result = pool(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) if layout == "NHWC" else pool(x)
    for y in result, *(peer(x) for peer in peers.values()):
        torch.testing.assert_close(y, expected, rtol=2e-3, atol=2e-3 if dtype == "float16" else 1e-5)

    floor = floor_of(task)
    plain = torch.randn(count, floor.x.size, device="cuda").unbind()
    contenders = {name: theirs(peer, inputs) for name, peer in peers.items()}
    contenders |= {"tractlab": ours(task, inputs), "unhidden": ours(task, inputs, hide=False)}
    contenders |= {"copy": ours(floor, plain), "torch_copy": theirs(torch.neg, plain)}
    contenders |= {"tract": ours(task, inputs, {"strategy": "tract"})} if peers else {}
    if peers:
        contenders |= {"call": called(case.pool("NCHW"), inputs[:CALLS])}
        contenders |= {"eager_call": called(gpu_peers.eager_call(case), inputs[:CALLS])}
    times = {name: timing.median * 1e6 for name, timing in race(contenders, budget=0).items()}
    times["copy"] = min(times["copy"], times["torch_copy"])
    strategy = find_device("cuda").knobs(task)["strategy"]
    return dict(group=group, batch=batch, case=case.name, layout=layout, dtype=dtype, strategy=strategy, **times)


def summarise(table: pd.DataFrame) -> None:
    table = table.assign(best_peer=table[["eager", "cudnn"]].min(axis=1))
    for (group, batch), rows in table.groupby(["group", "batch"], sort=False):
        print(f"\n{group}, batch {batch}: geometric mean (worst case), then the mean with launches unhidden")
        for name in "best_peer", "compile", "tract":
            if name in rows and rows[name].notna().all():
                hidden, unhidden = rows[name] / rows["tractlab"], rows[name] / rows["unhidden"]
                print(f"  {name} / tractlab: {_mean(hidden)} ({hidden.min():.2f}), {_mean(unhidden)}")
        if rows["call"].notna().all():
            lead = rows["eager_call"] / rows["call"]
            print(f"  eager_call / call: {_mean(lead)} ({lead.min():.2f})")
        over = rows["tractlab"] / rows["copy"]
        print(f"  tractlab / copy: {_mean(over)} ({over.max():.2f}), {_mean(rows['unhidden'] / rows['torch_copy'])}")


def _mean(ratios: pd.Series) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}"


def host_costs() -> None:
    """What a caller waits for: the first call on a new shape, and each later one."""
    tl.max_pool(torch.randn(1, 16, 20, 20, device="cuda"), 3, 2)
    tensor = torch.randn(1, 16, 21 + os.getpid() % 40, 23, device="cuda")
    for name, x in ("a PyTorch tensor", tensor), ("a device array", tl.to_device(tensor.cpu().numpy()[:, :8], "cuda")):
        start = time.perf_counter()
        tl.max_pool(x, 3, 2)
        first = time.perf_counter() - start
        time.sleep(0.5)
        later = race({name: lambda x=x: tl.max_pool(x, 3, 2)}, budget=0.2)[name].median
        print(f"max_pool on {name}: {first * 1e3:.0f} ms on a new shape, then {later * 1e6:.0f} us a call")
    later = race({0: lambda: torch.nn.functional.max_pool2d(tensor, 3, 2)}, budget=0.2)[0].median
    print(f"PyTorch's max_pool2d: {later * 1e6:.0f} us a call")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes half the time")
    parser.add_argument("--csv", help="where to write every case's microseconds")
    arguments = parser.parse_args()
    work = [(g, batch, case, *form) for g, batch in GROUPS for case in pool_cases.read(g) for form in FORMS]
    tasks = [case.pool(layout).task(case.shape(layout, batch), dtype) for _, batch, case, layout, dtype in work]
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as workers:
        slow = [] if arguments.no_compile else [item for item in work if item[:2] == GROUPS[0]]
        warming = [workers.submit(gpu_peers.warm_compiled, case, batch, *form) for _, batch, case, *form in slow]
        device = find_device("cuda")
        device.compile_all([Request(each) for task in tasks for each in (task, floor_of(task))])
        for future in warming:
            future.result()
    table = pd.DataFrame([measure(*item, not arguments.no_compile) for item in work])
    if arguments.csv:
        table.to_csv(arguments.csv, index=False)
    print(table.round(1).to_string(index=False, na_rep=""))
    print(f"\n{device.description}, {device.version}, PyTorch {torch.__version__}")
    summarise(table)
    host_costs()


if __name__ == "__main__":
    main()
