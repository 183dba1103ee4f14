"""The passes in the order they run, and a record of what each changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from tractlab.core.errors import ArgumentError
from tractlab.core.graph import Graph
from tractlab.passes.concats import concat_in_place
from tractlab.passes.dead import drop_dead
from tractlab.passes.editor import origins
from tractlab.passes.epilogues import fuse_epilogues
from tractlab.passes.fallbacks import wrap_fallbacks
from tractlab.passes.formulas import fuse_formulas
from tractlab.passes.group_norms import fuse_group_norms
from tractlab.passes.late_pools import delay_pools
from tractlab.passes.pads import fold_pads
from tractlab.passes.pairs import fuse_pairs
from tractlab.passes.scales import fold_scales
from tractlab.passes.siblings import merge_siblings
from tractlab.passes.softmaxes import fuse_softmaxes
from tractlab.passes.transposes import cancel_transposes

PASSES: Mapping[str, Callable[[Graph], Graph]] = {
    "drop_dead": drop_dead,
    "group_fallbacks": lambda graph: wrap_fallbacks(graph, grouped=True),
    "fuse_pairs": fuse_pairs,
    "fuse_group_norms": fuse_group_norms,
    "cancel_transposes": cancel_transposes,
    "fold_pads": fold_pads,
    "fold_scales": fold_scales,
    "delay_pools": delay_pools,
    "fuse_softmaxes": fuse_softmaxes,
    "fuse_formulas": fuse_formulas,
    "fuse_epilogues": fuse_epilogues,
    "merge_siblings": merge_siblings,
    "concat_in_place": concat_in_place,
}
NAMES = (*PASSES, "fuse_chains")
"""The last works on steps, once they have devices."""

Choice = bool | str | Collection[str] | Mapping[str, bool] | None


@dataclass(frozen=True)
class Change:
    """What one pass did. `nodes` names the file's nodes that it rewrote or removed."""

    name: str
    before: int
    after: int
    nodes: tuple[str, ...]

    @classmethod
    def between(cls, name: str, before: Graph, after: Graph) -> Change:
        kept = set(after.nodes)
        return cls(name, len(before.nodes), len(after.nodes), origins(*(n for n in before.nodes if n not in kept)))


def chosen_passes(choice: Choice) -> frozenset[str]:
    """None or True is all, False is none, a list is just those, and a dict switches single ones off."""
    if choice is None or isinstance(choice, bool):
        return frozenset(() if choice is False else NAMES)
    if not isinstance(choice, Collection):
        raise ArgumentError(f"passes must be a list of names, a dict of switches or False, got {choice!r}")
    given = [choice] if isinstance(choice, str) else list(choice)
    if unknown := [name for name in given if str(name).lower() not in NAMES]:
        raise ArgumentError(f"there is no pass {unknown[0]!r}; the passes are {', '.join(NAMES)}")
    if isinstance(choice, Mapping):
        return frozenset(NAMES) - {name.lower() for name, wanted in choice.items() if not wanted}
    return frozenset(name.lower() for name in given)


def rewrite(graph: Graph, chosen: Collection[str]) -> tuple[Graph, list[Change]]:
    """Run the chosen passes on a bound graph. Nodes with no kernel are wrapped whatever is chosen."""
    changes = []
    for name, apply in PASSES.items():
        if name in chosen:
            before, graph = graph, apply(graph)
            changes.append(Change.between(name, before, graph))
        elif name == "group_fallbacks":
            graph = wrap_fallbacks(graph, grouped=False)
    return graph, changes
