"""`tl.tune` and `tl.tunings`."""

import math
import numbers
from collections.abc import Callable, Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from tractlab.core.errors import ArgumentError
from tractlab.device.base import Device
from tractlab.device.cpu.threads import checked_threads
from tractlab.device.registry import find_device
from tractlab.device.store import store_path
from tractlab.measure.timer import time_text
from tractlab.ops.poolspec import PoolSpec
from tractlab.runtime.network import ModelNode, Network, pool_and_shape
from tractlab.tuning.bench import Bench
from tractlab.tuning.edits import checked_edits
from tractlab.tuning.isolated import Isolated
from tractlab.tuning.kept import Tunings
from tractlab.tuning.model import ModelTuning, tune_model
from tractlab.tuning.progress import progress_bar
from tractlab.tuning.remote import Cluster, Remote
from tractlab.tuning.result import Tuning, keep_or_warn
from tractlab.tuning.search import Search
from tractlab.tuning.space import MAX_CANDIDATES, Space
from tractlab.tuning.sweep import Runner, Sweep
from tractlab.tuning.work import Work, pool_task

POOL_BUDGET, EXHAUSTIVE_BUDGET, MODEL_BUDGET = 4.0, 3600.0, 60.0
TIMEOUT = 20.0


def tune(
    subject: PoolSpec | ModelNode | Network,
    shape: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "auto",
    *,
    budget: float | None = None,
    space: Mapping[str, Any] | None = None,
    exhaustive: bool = False,
    edits: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
    executor: Any = None,
    keep: bool = True,
    progress: bool | None = None,
    **options: Any,
) -> Tuning | ModelTuning:
    """Find the fastest knobs for a pool, or for each distinct kernel of a model, and keep them for later calls.

    Args:
        subject: A `Pool`, a pool node of a model, or a model.
        shape: For a pool, its input's shape in the pool's layout. An array gives its shape and type.
        dtype: float32, unless a node or an array has another.
        budget: About the most seconds to take: 4 for a pool, 60 for a model. Ctrl-C keeps what was measured.
        space: The values to try for some knobs, as in `{"strategy": "block", "threadgroup": [(32, 4), (64, 2)]}`.
        exhaustive: Try every candidate, where the default search follows the fastest.
        edits: Your own text for kernel files, as in `{"pool/block.c": text}`. It runs in another process.
        timeout: The seconds that one edited candidate may take.
        executor: A Dask client or other executor whose workers do the measuring, one to a device.
        keep: Store the winners. That of an edited kernel never is.
        progress: Show a bar. By default, in notebooks and terminals.
        options: For a pool, `threads`. For a model, `inputs` and the arguments of `compile`.
    """
    is_model = isinstance(subject, Network)
    usual = MODEL_BUDGET if is_model else EXHAUSTIVE_BUDGET if exhaustive else POOL_BUDGET
    budget = checked_seconds("budget", usual if budget is None else budget)
    timeout = checked_seconds("timeout", timeout)
    cluster = None if executor is None else Cluster.of(executor)
    find = cluster.device if cluster else find_device

    def sweep(show: Callable[[str], None], work: Work, seconds: float, label: str = "") -> Tuning:
        target = find(work.device)
        candidates = Space(work, target, space)
        if exhaustive and candidates.size > MAX_CANDIDATES:
            raise ArgumentError(f"{candidates.size:,} candidates are more than {MAX_CANDIDATES:,}; narrow the space")
        with closing(Remote(cluster, work, target) if cluster else runner_for(work, target, timeout)) as runner:
            state = Sweep(candidates, runner)
            proposals = candidates.every() if exhaustive else Search(candidates, state.trials)
            state.run(proposals, seconds, report=lambda: show(label + _news(state)))
            return state.result()

    if isinstance(subject, Network):
        for name, value in {"shape": shape, "dtype": dtype, "space": space, "edits": edits}.items():
            if value is not None:
                raise ArgumentError(f"{name} is for one pool; a model takes shapes=, precision= and inputs=")
        inputs = options.pop("inputs", None)
        with progress_bar(budget, progress) as show:
            return tune_model(subject, inputs, {**options, "device": device}, budget, lambda *a: sweep(show, *a), keep)

    if unknown := options.keys() - {"threads"}:
        raise ArgumentError(f"tune takes no option {min(unknown)!r} for a pool; give a knob's values in space=")
    if cluster and edits:
        raise ArgumentError("edited kernels run in a process of this machine, with a time limit; leave out executor=")
    work = pool_work(*pool_subject(subject, shape, dtype), find(device), options.get("threads"), edits)
    with progress_bar(budget, progress) as show:
        tuning = sweep(show, work, budget)
    if keep and tuning.improves and not work.edits:
        keep_or_warn(tuning.keep)
    return tuning


def tunings(path: str | PathLike[str] | None = None) -> Tunings:
    """The winners that have been kept on this machine, or those in an exported `.sqlite` file."""
    if path is not None and not (isinstance(path, str | PathLike) and Path(path).expanduser().is_file()):
        raise ArgumentError(f"there is no file {path!r}; name one that tl.tunings().export wrote")
    return Tunings(store_path() if path is None else Path(path).expanduser())


def pool_subject(subject: PoolSpec | ModelNode, shape: Any, dtype: Any) -> tuple[PoolSpec, Any, Any, str]:
    """The pool, its shape, its type and its node's name."""
    pool, given = pool_and_shape(subject, shape)
    if len(getattr(given, "shape", ())) > 1:
        dtype = str(given.dtype).removeprefix("torch.") if dtype is None else dtype
        given = tuple(given.shape)
    if isinstance(subject, ModelNode):
        return pool, given, subject.dtype if dtype is None else dtype, f"{subject.op} {subject.name!r}"
    return pool, given, "float32" if dtype is None else dtype, ""


def pool_work(
    pool: PoolSpec, shape: Any, dtype: Any, name: str, device: Device, threads: int | None, edits: Any
) -> Work:
    task, about = pool_task(pool, shape, dtype, name)
    limit = None if threads is None else checked_threads(threads)
    return Work(task, device.name, about, limit if device.name == "cpu" else None, checked_edits(edits, device))


def runner_for(work: Work, device: Device, timeout: float) -> Runner:
    return Isolated(work, device.kind, timeout) if work.edits else Bench(work)


def checked_seconds(name: str, seconds: Any) -> float:
    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise ArgumentError(f"{name} must be a positive, finite number of seconds, got {seconds!r}")
    return float(seconds)


def _news(sweep: Sweep) -> str:
    best = "".join(f", best {time_text(trial.seconds)}" for trial in sweep.ranked()[:1])
    return f"{len(sweep.trials)} tried{best}"
