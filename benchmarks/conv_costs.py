"""Fit the cost model of the GPU's tiled convolution to an NVIDIA card.

    python -m benchmarks.conv_costs sweep times.csv [--seconds 90]
    python -m benchmarks.conv_costs fit times.csv

`sweep` times tilings of seeded random layers. `fit` needs no GPU: it prints the constants for `Costs` in
tractlab/device/gpu/nn/cost.py, and how far the model's choice is from the fastest tiling that was timed.
"""

import argparse
import multiprocessing
import time
from dataclasses import asdict, astuple, fields, replace

import numpy as np
import pandas as pd

from tractlab.device.base import Address, Call
from tractlab.device.gpu.cuda_compiler import compile_cuda
from tractlab.device.gpu.driver import Dispatch, Limits
from tractlab.device.gpu.launch import Operand, Scratch, round_up
from tractlab.device.gpu.nn.conv import CONVOLUTION, product
from tractlab.device.gpu.nn.cost import Costs, cycles
from tractlab.device.gpu.nn.tiling import Sizes, Tiling, candidates
from tractlab.device.gpu.source import assemble
from tractlab.device.registry import find_device
from tractlab.tasks.elementwise import Elementwise
from tractlab.tasks.examples import convolution
from tractlab.tasks.formula import IDENTITY, apply, argument, constant

CYCLES_PER_US = 1755
ARENA = 1 << 29
"""The bytes set aside for each of the inputs, the weights, the output and the scratch."""


def layers(count, rng):
    """Layers like those of vision models: the smaller the image, the more channels."""
    for index in range(count):
        side = int(2 ** rng.uniform(2.6, 7))
        inputs, outputs = (16 * max(1, round(2 ** rng.uniform(-1.3, 1.5) * 280 / side)) for _ in range(2))
        kernel = [1, 3, 1, 3, 1, (1, 7), 3][rng.integers(7)]
        inputs *= 2 if kernel == 1 and index % 2 else 1
        options = {"dtype": "float16" if index % 3 == 2 else "float32", "epilogue": apply("max", IDENTITY, 0)}
        if index % 13 == 0:
            inputs, side, outputs, kernel = 3, 192 + side, int(rng.choice([24, 32, 64])), int(rng.choice([3, 5, 7]))
            options |= {"stride": 2, "order": range(4)}
        elif index % 17 == 0:
            inputs, side, outputs, kernel = 16 * side + 512, 1, 1000, 1
        task = convolution((int(rng.choice([1, 1, 1, 1, 4, 24, 32])), inputs, side, side), outputs, kernel, **options)
        residual = apply("max", argument(0) + argument(1), 0)
        yield replace(task, epilogue=residual, extras=(task.y,)) if kernel == 1 and outputs > inputs else task


def precompile(job):
    task, tiling, limits = job
    launches = CONVOLUTION.launches(task, {"strategy": "tiled", **tiling.knobs}, limits)
    sources = [assemble(task, launch, "prelude/cuda.h") for launch in launches]
    for source in sources:
        compile_cuda(source, limits.cuda_arch)
    return sources


class Bench:
    """Times a layer as it runs inside a model: one of a chain, with its weights not yet in the cache."""

    def __init__(self, device):
        self.device, self.noise = device, {}
        values = np.random.default_rng(0).standard_normal(1 << 22, np.float32) / 16
        for dtype in map(np.dtype, ("float32", "float16")):
            self.noise[dtype], data = device.allocate(2 * ARENA), values.astype(dtype)
            for offset in range(0, 2 * ARENA, data.nbytes):
                device.write(Address(self.noise[dtype], offset), data)
        self.written = device.allocate(2 * ARENA)
        fill = device.compile(Elementwise(constant(1), (), convolution((1, 128, 512, 512), 128, 1).y))
        self.flush = device.record([Call(fill, (Address(self.written),))])

    def time(self, task, tiling, sources):
        driver, chain = self.device.driver, []
        launches = self.device.launches(task, {"strategy": "tiled", **tiling.knobs})
        functions = [driver.compile(source, launch.threads) for source, launch in zip(sources, launches)]
        repeats, gap = 10 if task.flops < 2e9 else 3, round_up(4 * int(np.prod(task.weights[0])), 1 << 18)

        def address(name, bound, repeat):
            if name == "y" or isinstance(bound, Scratch):
                return Address(self.written, ARENA * isinstance(bound, Scratch))
            offset = ARENA // 2 * bound.position if isinstance(bound, Operand) else ARENA + repeat * gap % (ARENA // 2)
            return Address(self.noise[task.y.dtype], offset)

        for repeat in range(repeats):
            for launch, function in zip(launches, functions):
                addresses = tuple(address(name, bound, repeat) for name, bound in launch.buffers.items())
                chain.append(
                    Dispatch(function, launch.groups, launch.threads, addresses, (len(chain) - 1,)[: len(chain)])
                )
        program, times = driver.record(chain), []
        for _ in range(3):
            self.flush.run()
            times.append(program.time())
        return min(times) * 1e6 / repeats


def proposals(task, limits, timed, rng, count):
    """Untried tilings that the model likes, drawn towards the fastest so far."""
    sizes = product(task).sizes(limits)
    tilings = candidates(sizes.cell, limits)
    tilings = tilings.select(4 * tilings.parts * task.y.size <= ARENA)
    score = np.log(cycles(tilings, sizes, limits, Costs()))
    score -= rng.gumbel(size=score.size) * 0.07 * (np.arange(score.size) != score.argmin())
    if timed and rng.random() < 0.6:
        apart = np.abs(np.log2(np.array(astuple(tilings)).T / astuple(min(timed, key=timed.get))))
        score += 0.12 * np.minimum(apart, 1.5).sum(axis=1)
    ranked = (tilings.pick(index) for index in np.argsort(score)[: count + len(timed)])
    return [tiling for tiling in ranked if tiling not in timed][:count]


def sweep(options):
    deadline, rng = time.monotonic() + options.seconds, np.random.default_rng(options.seed)
    timed, rows = {task: {} for task in layers(options.layers, rng)}, []
    with multiprocessing.get_context("fork").Pool() as compilers:
        bench = Bench(find_device("cuda"))
        limits = bench.device.driver.limits
        while time.monotonic() < deadline:
            jobs = [(task, t, limits) for task in timed for t in proposals(task, limits, timed[task], rng, 5)]
            for (task, tiling, _), sources in zip(jobs, compilers.imap(precompile, jobs)):
                timed[task][tiling] = us = bench.time(task, tiling, sources)
                sizes = {f"size_{name}": size for name, size in product(task).sizes(limits)._asdict().items()}
                rows.append(
                    {"layer": list(timed).index(task), "time_us": us, **asdict(tiling), **sizes, **asdict(limits)}
                )
                if time.monotonic() > deadline:
                    break
            pd.DataFrame(rows).to_csv(options.file, index=False)
    print(f"{len(rows)} tilings of {len(timed)} layers")


def fit(options):
    from scipy.optimize import least_squares

    table = pd.read_csv(options.file)
    tilings = Tiling(*(table[field.name].to_numpy(float) for field in fields(Tiling)))
    sizes = Sizes(*(table[f"size_{name}"].to_numpy(float) for name in Sizes._fields))
    limits = Limits(*(table[field.name][0].item() for field in fields(Limits)))
    regret = table.time_us / table.groupby("layer").time_us.transform("min")
    start, weight = np.log(Costs()), regret**-1.5

    def predicted(logs):
        return pd.Series(cycles(tilings, sizes, limits, Costs(*np.exp(logs))) / CYCLES_PER_US)

    def residuals(logs, used):
        """Only the order within a layer decides anything, so an error that all its tilings share counts for less."""
        error = np.log(predicted(logs) / table.time_us)
        shared = (error * weight).groupby(table.layer).transform("sum") / weight.groupby(table.layer).transform("sum")
        return np.r_[((error - 0.75 * shared) * weight)[used], 0.1 * (logs - start)]

    def solve(used):
        return least_squares(residuals, start, args=(used,), loss="soft_l1", f_scale=0.05).x

    def report(title, logs, used):
        chosen = regret[predicted(logs)[used].groupby(table.layer).idxmin()]
        print(f"{title}: {np.exp(np.log(chosen).mean()):.3f}x the fastest tiling, at worst {chosen.max():.2f}x")

    everything, held_out = table.layer >= 0, table.layer % 4 == 3
    report("present constants", start, everything)
    report("fitted to three quarters of the layers, on the rest", solve(~held_out), held_out)
    report("fitted to all", logs := solve(everything), everything)
    print(Costs(*(float(f"{value:.3g}") for value in np.exp(logs))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["sweep", "fit"])
    parser.add_argument("file")
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--layers", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    (sweep if options.action == "sweep" else fit)(options)


if __name__ == "__main__":
    main()
