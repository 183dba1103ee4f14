"""The text and pictures of the explorer's panel, as JSON."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Graph
from tractlab.core.text import count_text, dims
from tractlab.measure.families import FAMILIES, family
from tractlab.measure.summary import is_numeric, model_ends, model_facts
from tractlab.measure.timer import time_text
from tractlab.ops.registry import is_pool, rule
from tractlab.views.explore_study import Study
from tractlab.views.explore_tensors import channel_axis, picture

Answer = dict[str, Any]

_LONGEST_TEXT = 300
_LISTED = 10
_LISTED_TENSORS = 64


def overview(study: Study, blocked: Mapping[str, str]) -> Answer:
    graph = study.graph
    facts = [*model_facts(graph).items(), *list(graph.metadata.items())[:_LISTED]]
    counts = Counter(node.op for node in graph.nodes).most_common(40)
    return {
        "title": _text(graph.name),
        "ends": [(_text(name), _text(known)) for name, known in model_ends(graph).items()],
        "facts": [(_text(name), _text(fact)) for name, fact in facts],
        "blocked": list(blocked.items()),
        "ops": [(op, str(count), count, _hue(op)) for op, count in counts],
    }


def summary(study: Study) -> Answer:
    profile, total = study.profile, study.profile.total or math.inf

    bars = [(name, time_text(seconds), seconds / total, _hue(op), name) for name, op, seconds in profile.parts()]
    kinds = profile.table("kind")
    ops = profile.table("op").head(_LISTED)
    return {
        "facts": [
            ("plain run", f"{time_text(profile.run.median)} ± {time_text(profile.run.spread / 2)}"),
            ("sum of steps", time_text(profile.total)),
            *(
                (kind, f"{time_text(us / 1e6)} in {count_text(count, 'step')}")
                for kind, count, us in zip(kinds["kind"], kinds["steps"], kinds["time_us"])
                if count
            ),
        ],
        "note": f"{profile.explanation.capitalize()}.",
        "ops": [(op, time_text(us / 1e6), us / 1e6 / total, _hue(op)) for op, us in zip(ops["op"], ops["time_us"])],
        "slowest": sorted(bars, key=lambda bar: -bar[2])[:_LISTED],
        "timeline": bars,
    }


def details(study: Study, name: str, blocked: Mapping[str, str], runnable: bool) -> Answer:
    """Of a node, an input or output, or a step that the plan added. It runs nothing for the first three."""
    graph, node = study.graph, study.nodes.get(name)
    attributes: Mapping[str, Any] = {}
    if node:
        title, reads, writes = f"{node.domain}.{node.op}".lstrip("."), node.reads, node.outputs
        attributes = node.attributes
    elif end := next((box for box in study.file.boxes if box.end and box.name == name), None):
        title, reads, writes = "Input" if end.writes else "Output", (), (end.title,)
    elif step := study.steps.get(name):
        title, reads, writes = study.title(step), step.inputs if step.nodes else (), step.outputs
    else:
        raise ArgumentError(f"{name!r} is not in the model or in this plan")

    def rows(names: Any, linked: bool) -> list[Answer]:
        known = [name for name in dict.fromkeys(names) if name in graph.types or name in graph.constants]
        return [
            {
                "name": tensor,
                "type": str(graph.type(tensor)),
                "source": graph.producers[tensor].name if linked and tensor in graph.producers else "",
                "readable": tensor in graph.constants or runnable,
            }
            for tensor in known[:_LISTED_TENSORS]
        ]

    return {
        "name": name,
        "title": title,
        "blocked": blocked.get(name, ""),
        "pool": bool(node and is_pool(node)),
        "bodies": [key for key, value in attributes.items() if isinstance(value, Graph)],
        "timed": runnable and title not in ("Input", "Output"),
        "attributes": [(_text(key), _text(value)) for key, value in attributes.items()],
        "inputs": rows((tensor for tensor in reads if tensor not in graph.constants), linked=True),
        "weights": rows((tensor for tensor in reads if tensor in graph.constants), linked=False),
        "outputs": rows(writes, linked=node is None),
    }


def timing(study: Study, name: str) -> Answer:
    node, timed = study.nodes.get(name), study.timed.get(name)
    placing = {"placed": (study.options.get("place") or {}).get(name, ""), "movable": bool(node and rule(node))}
    if timed is None:
        return {"facts": [], "reason": "It takes no time: the plan folded or dropped it.", "members": [], **placing}
    step, seconds = timed.step, timed.seconds
    share = seconds / (study.profile.total or math.inf)
    knobs = (job.kernel.knobs for job in step.jobs[:1] if job.kernel)
    made = step.tensors.get(step.outputs[0]) if node and step.jobs and name == timed.name else None
    rewritten = node and made and made.shape != study.profile.graph.type(node.outputs[0]).shape
    fused = node and seconds and len(timed.shares) > 1
    whole = f"{time_text(seconds)} ± {time_text(timed.timing.spread / 2)}, {100 * share:.3g}% of all"
    facts = {
        "its part": time_text(study.node_seconds[name]) if fused else "",
        "step": "" if node and node.op == study.title(step) else study.title(step),
        "nodes in it": str(len(timed.shares)) if len(timed.shares) > _LISTED else "",
        "step time" if fused else "time": whole if seconds else "none: it is a view, or was written in place",
        "rewritten": f"to make {dims(made.shape)}; see Plan" if made and rewritten else "",
        "speed": ", ".join(
            f"{work / seconds / 1e9:.3g} {unit}"
            for work, unit in ((timed.flops, "GFLOP/s"), (timed.nbytes, "GB/s"))
            if work and seconds
        ),
        "device": ", ".join(filter(None, (step.device, step.engine if step.runner else "", step.dtype, step.layout))),
        "kernel": ", ".join(f"{knob} {dims(np.ravel(value))}" for given in knobs for knob, value in given.items()),
    }
    members = [member for member in timed.shares if member != name] if len(timed.shares) <= _LISTED else []
    return {"facts": [pair for pair in facts.items() if pair[1]], "reason": step.reason, "members": members, **placing}


def field(study: Study, name: str, channel: int, down: float, across: float) -> Answer:
    """The receptive field of the cell at these shares of a channel map's height and width."""
    trace = study.trace
    shape = trace[name].shape
    axis = channel_axis(study.graph, name, shape)
    sizes = [n for index, n in enumerate(shape) if index not in (0, axis)]
    position = [0, *(min(n - 1, max(0, int(share * n))) for share, n in zip((down, across), sizes))]
    position.insert(axis, channel)
    fields = trace.receptive_field(name, position)
    seen = (f"{tensor}[{', '.join(f'{s.start}:{s.stop}' for s in box)}]" for tensor, box in fields.items())
    answer = {
        "text": f"{position} is {float(trace[name][tuple(position)]):.4g}, and sees {' and '.join(seen) or 'no input'}"
    }
    for tensor, box in fields.items():
        if is_numeric(x := trace[tensor]) and x.ndim == 4:
            axis = channel_axis(study.graph, tensor, x.shape)
            image = np.moveaxis(x, axis, -1)[0]
            spans = [(span, n) for index, (span, n) in enumerate(zip(box, x.shape)) if index not in (0, axis)]
            shares = [span.start / n for span, n in spans] + [(span.stop - span.start) / n for span, n in spans]
            return answer | {"png": picture(image if image.shape[-1] == 3 else image[..., 0]), "box": shares}
    return answer


def _hue(op: str) -> str:
    return FAMILIES[family(op)]


def _text(value: Any) -> str:
    """An attribute or a piece of metadata, cut short. An array may be a weight, so only a small one is spelt out."""
    if isinstance(value, np.ndarray):
        text = str(value.tolist()) if value.size <= _LISTED else f"{value.dtype} {dims(value.shape)}"
    elif isinstance(value, Graph):
        counts = Counter(node.op for node in value.nodes).most_common()
        text = f"graph of {', '.join(f'{count} {op}' for op, count in counts) or 'no nodes'}"
    elif isinstance(value, tuple):
        text = ", ".join(map(_text, value[:_LISTED_TENSORS])) + ", …" * (len(value) > _LISTED_TENSORS)
    else:
        text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
