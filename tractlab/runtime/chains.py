"""Joins neighbouring steps into one kernel where their device can keep the tensor between them in cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tractlab.runtime.residence import Residence
from tractlab.runtime.steps import Step


def fuse_chains(steps: Sequence[Step], residence: Residence) -> list[Step]:
    touches = Counter(storage for step in steps for storage in step.storages)
    fused: list[Step] = []
    for step in steps:
        between = step.reads[0] if step.reads else None
        private = between and touches[between] == 2 and not between.value and step.reads.count(between) == 1
        joined = private and fused and _joined(fused[-1], step, residence)
        if joined:
            fused[-1] = joined
        else:
            fused.append(step)
    return fused


def _joined(first: Step, second: Step, residence: Residence) -> Step | None:
    if not (first.nodes and second.nodes and len(first.jobs) == len(second.jobs) == 1):
        return None
    (a,), (b,) = first.jobs, second.jobs
    task = a.operands[-1] == b.operands[0] and first.target.fuse(a.request.task, b.request.task, residence.threads)
    if not task:
        return None
    weights = (*a.request.weights, *b.request.weights)
    return replace(
        second,
        nodes=(*first.nodes, *second.nodes),
        inputs=tuple(dict.fromkeys(name for name in (*first.inputs, *second.inputs) if name not in first.outputs)),
        jobs=[residence.job(first.target, task, [*a.operands[:-1], *b.operands[1:]], weights)],
        tensors={name: t for name, t in (first.tensors | second.tensors).items() if name not in first.outputs},
    )
