"""Which ops have a rule here, and what can be asked about any node."""

from collections.abc import Callable, Sequence

import numpy as np

from tractlab.core.errors import ArgumentError, TractlabError, UnsupportedError
from tractlab.core.graph import DOMAIN, Node, TensorType
from tractlab.core.view import Array
from tractlab.ops import axes, conv, elementwise, norms, pool, reduce, resample
from tractlab.ops.base import Site
from tractlab.ops.lowering import Lowering

Rule = Callable[[Site, Lowering], None]

RULES: dict[str, Rule] = {
    **axes.RULES,
    **conv.RULES,
    **elementwise.RULES,
    **norms.RULES,
    **pool.RULES,
    **reduce.RULES,
    **resample.RULES,
}
_OWN_DOMAIN = ("SumPool", "Formula")


def rule(node: Node) -> Rule | None:
    return RULES.get(node.op) if node.domain == (DOMAIN if node.op in _OWN_DOMAIN else "") else None


def is_pool(node: Node) -> bool:
    return node.op in pool.KINDS and rule(node) is not None


def dry_run(site: Site) -> Lowering:
    """A node's output types and tasks. Raises `UnsupportedError` where it has no kernel, with the reason."""
    if (lower := rule(site.node)) is None:
        raise UnsupportedError(f"tractlab has no kernel for {site.node.op}")
    lowering = Lowering(site)
    try:
        lower(site, lowering)
    except TractlabError:
        raise
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError) as error:
        # A file may give any attribute any type, and any op any number of inputs.
        raise ArgumentError(f"its attributes or inputs are malformed ({error})") from error
    if any(name and index not in lowering.results for index, name in enumerate(site.node.outputs)):
        raise ArgumentError(f"it cannot have {len(site.node.outputs)} outputs")
    return lowering


def own_types(site: Site) -> Sequence[TensorType] | None:
    """Output types by tractlab's rules, or None where there is no rule or too little is known."""
    try:
        return dry_run(site).types
    except UnsupportedError:
        return pool.pool_types(site) if is_pool(site.node) else None


def evaluate(site: Site) -> Sequence[Array] | None:
    """In NumPy, the outputs of a pool or a view whose inputs are all constants. None for any other op."""
    lower = rule(site.node)
    if is_pool(site.node):
        return pool.evaluate_pool(site)
    if lower is axes.slice_:
        return axes.evaluate_slice(site)
    if lower not in axes.VIEWS or site.dtype().isbuiltin != 1 or site.dtype().hasobject:
        return None
    memory = np.require(site.value(0), requirements="C")
    return [tensor.view.over(memory, tensor.offset) for tensor in dry_run(site).results.values()]


def insists(site: Site) -> bool:
    """Whether the libraries may not run this node, because they get some of its corners wrong."""
    lower = rule(site.node)
    return lower in (pool.pool, pool.unpool) or (lower is axes.slice_ and not axes.is_plain_slice(site))


def flops(site: Site) -> int | None:
    """The arithmetic that a node takes, where its shapes are known and it has a rule."""
    try:
        return sum(task.flops for task in dry_run(site).tasks)
    except TractlabError:
        return None
