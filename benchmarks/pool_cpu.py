"""CPU pooling through the public call, beside the peers: `python -m benchmarks.pool_cpu`.

NCHW is held against the fastest peer on each case, and NHWC against PyTorch's channels-last kernels. The floor is a
one-thread NumPy copy that moves as many bytes as the pool reads and writes. Each time is the median call of the
contender's best round, because a thread pool can stall for a whole round when two of its threads land on one core.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

import tractlab as tl
from benchmarks.pool_cases import Case, read
from tractlab.core.errors import UnsupportedError
from tractlab.core.match import mismatch
from tractlab.measure.peers import pool_runner
from tractlab.measure.timer import race, wait_for_idle

PEERS = ("onnxruntime", "openvino", "torch", "tract")
_HOPELESS = 3
"""A peer that takes this many times as long as the best in a short trial is left out of the race."""


def measure(case: Case, batch: int, threads: int, budget: float) -> dict[str, object]:
    first = np.random.default_rng(0).standard_normal(case.shape("NCHW", batch), np.float32)
    last = np.ascontiguousarray(first.transpose(0, 2, 3, 1))
    ours: dict[str, Callable[[], object]] = {}
    for layout, x in (("NCHW", first), ("NHWC", last)):
        pool = case.pool(layout)
        expected = pool_runner("torch", pool, x, threads).outputs()[0]
        for name, array in ((layout, x), (f"{layout} f16", x.astype(np.float16))):
            ours[name] = partial(pool, array, threads=threads)
            assert not (fault := mismatch(pool(array, threads=threads), expected)), f"{case.name} {name}: {fault}"
    peers = {}
    for peer in PEERS:
        with suppress(UnsupportedError):
            peers[peer] = pool_runner(peer, case.pool("NCHW"), first, threads).call
    trial = race(peers, 0, idle=threads > 1, min_rounds=1, max_rounds=1)
    quickest = min(timing.median for timing in trial.values())
    peers = {peer: call for peer, call in peers.items() if trial[peer].median < _HOPELESS * quickest}
    half = np.ones((first.nbytes + expected.nbytes) // 2, np.uint8)
    others = {
        "torch NHWC": pool_runner("torch", case.pool("NHWC"), last, threads).call,
        "floor": partial(np.copyto, np.ones_like(half), half),
    }
    wait_for_idle()
    timings = race(ours | peers | others, budget, idle=threads > 1, min_rounds=6 if threads == 1 or batch > 1 else 12)
    times = {name: min(timing.samples) * 1e6 for name, timing in timings.items()}
    best = min(peers, key=times.__getitem__)
    return {
        "case": case.name,
        "NCHW_us": times["NCHW"],
        "NHWC_us": times["NHWC"],
        "floor_us": times["floor"],
        "best_peer": best,
        "peer_us": times[best],
        "torch_NHWC_us": times["torch NHWC"],
        "NCHW_lead": times[best] / times["NCHW"],
        "NHWC_lead": times["torch NHWC"] / times["NHWC"],
        "NHWC_any_peer_lead": min(times[best], times["torch NHWC"]) / times["NHWC"],
        "NCHW_f16_gain": times["NCHW"] / times["NCHW f16"],
        "NHWC_f16_gain": times["NHWC"] / times["NHWC f16"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["suite", "untuned"], choices=["suite", "untuned"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--budget", type=float, default=0.5, help="seconds of timing per case")
    options = parser.parse_args()
    print(tl.devices().description[0])
    for name, batch, threads in itertools.product(options.sets, options.batches, options.threads):
        table = pd.DataFrame([measure(case, batch, threads, options.budget) for case in read(name)]).set_index("case")
        numbers = table.select_dtypes("number")
        table.loc["geometric mean"] = numbers.apply(statistics.geometric_mean)
        table.loc["worst"] = numbers.filter(regex="lead|gain").min()
        print(f"\n{name}, batch {batch}, {threads} threads")
        print(table.to_string(float_format="{:.2f}".format, na_rep=""), flush=True)


if __name__ == "__main__":
    main()
