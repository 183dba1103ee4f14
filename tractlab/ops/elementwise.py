"""Ops that apply one scalar formula to broadcast inputs. Each formula stands here once, for every device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tractlab.core.errors import ArgumentError, UnsupportedError
from tractlab.core.text import dims
from tractlab.core.view import Array
from tractlab.ops.axes import broadcast_shape
from tractlab.ops.base import Site
from tractlab.ops.lowering import Lowering, Tensor
from tractlab.tasks.base import FLOATS
from tractlab.tasks.elementwise import MAX_ARGUMENTS, Elementwise
from tractlab.tasks.formula import Formula, apply, argument, constant

ONE = constant(1)


def clip(x: Formula, low: Formula | float, high: Formula | float) -> Formula:
    return apply("min", apply("max", x, low), high)


def sigmoid(x: Formula) -> Formula:
    return ONE / (apply("exp", -x) + 1)


def softplus(x: Formula) -> Formula:
    return apply("max", x, 0) + apply("log", apply("exp", -apply("abs", x)) + 1)


def elu(x: Formula, alpha: float) -> Formula:
    return apply("if_less", x, 0, (apply("exp", x) - 1) * alpha, x)


def celu(x: Formula, alpha: float) -> Formula:
    return apply("if_less", x, 0, (apply("exp", x / alpha) - 1) * alpha, x)


def gelu(site: Site, x: Formula) -> Formula:
    if site.get("approximate") == "tanh":
        return x * sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def power(site: Site, x: Formula, y: Formula) -> Formula:
    if y.op == "constant" and y.value in (2, 3):
        return x * x if y.value == 2 else x * x * x
    return apply("pow", x, y)


def _clip(site: Site, x: Formula, *given: Formula) -> Formula:
    bounds = iter(given)
    low = next(bounds) if site.node.input(1) else site.get("min", -math.inf)
    return clip(x, low, next(bounds) if site.node.input(2) else site.get("max", math.inf))


def _chain(primitive: str) -> Callable[..., Formula]:
    return lambda site, *terms: reduce(lambda a, b: apply(primitive, a, b), terms)


def _unary(primitive: str) -> Callable[..., Formula]:
    return lambda site, x: apply(primitive, x)


FORMULAS: dict[str, Callable[..., Formula]] = {
    **{op: _chain(op.lower()) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")},
    **{op: _unary(op.lower()) for op in ("Neg", "Abs", "Floor", "Ceil", "Sqrt", "Exp", "Log", "Tanh", "Erf")},
    "Sum": _chain("add"),
    "Mean": lambda site, *terms: _chain("add")(site, *terms) / len(terms),
    "Pow": power,
    "Reciprocal": lambda site, x: ONE / x,
    "Relu": lambda site, x: apply("max", x, 0),
    "LeakyRelu": lambda site, x: apply("if_less", x, 0, x * site.get("alpha", 0.01), x),
    "PRelu": lambda site, x, slope: apply("if_less", x, 0, x * slope, x),
    "ThresholdedRelu": lambda site, x: apply("if_less", site.get("alpha", 1.0), x, x, 0),
    "Clip": _clip,
    "Sigmoid": lambda site, x: sigmoid(x),
    "HardSigmoid": lambda site, x: clip(x * site.get("alpha", 0.2) + site.get("beta", 0.5), 0, 1),
    "HardSwish": lambda site, x: x * clip(x * (1 / 6) + 0.5, 0, 1),
    "Swish": lambda site, x: x * sigmoid(x * site.get("alpha", 1.0)),
    "Elu": lambda site, x: elu(x, site.get("alpha", 1.0)),
    "Selu": lambda site, x: elu(x, site.get("alpha", 1.6732632423543772)) * site.get("gamma", 1.0507009873554805),
    "Celu": lambda site, x: celu(x, site.get("alpha", 1.0)),
    "Softplus": lambda site, x: softplus(x),
    "Softsign": lambda site, x: x / (apply("abs", x) + 1),
    "Mish": lambda site, x: x * apply("tanh", softplus(x)),
    "Gelu": gelu,
    # What the fusing pass makes of a chain of these ops.
    "Formula": lambda site, *terms: site.need("formula").substitute(terms),
}


@dataclass(frozen=True)
class Expression:
    """A formula with its arguments: tensors by name, or constant arrays. All broadcast against each other."""

    formula: Formula
    operands: tuple[str | Array, ...]


def batch_norm_terms(site: Site) -> tuple[Array, Array]:
    """The per-channel scale and shift, shaped to broadcast over the input."""
    shape = site.shape()
    if site.get("training_mode") or any(site.node.outputs[1:]) or not site.get("spatial", 1) or len(shape) < 2:
        raise UnsupportedError("it is in training mode, or does not normalise per channel")
    gain, bias, mean, variance = terms = [site.value(index).astype(np.float64) for index in range(1, 5)]
    if any(term.shape != (shape[1],) for term in terms):
        raise ArgumentError(
            f"its scale, bias, mean and variance must each hold the {shape[1]} channels of {dims(shape)}"
        )
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + site.get("epsilon", 1e-5))
        column = (-1, *[1] * (len(shape) - 2))
        return scale.astype(np.float32).reshape(column), (bias - mean * scale).astype(np.float32).reshape(column)


def expression(site: Site) -> Expression:
    """An elementwise node as a formula, with single constants written into it."""
    node = site.node
    if node.op == "BatchNormalization":
        return Expression(argument(0) * argument(1) + argument(2), (node.inputs[0], *batch_norm_terms(site)))
    if site.get("broadcast") or (node.op == "PRelu" and site.opset < 7):
        raise UnsupportedError("it broadcasts by the rules from before opset 7")
    operands: list[str | Array] = []
    terms = []
    for index, name in enumerate(node.inputs):
        if not name:
            continue
        value = site.constants.get(name)
        if value is not None and value.size == 1 and value.dtype.kind in "fiu":
            terms.append(constant(value.item()))
            continue
        if site.dtype(index) != site.dtype() and not (node.op == "Formula" and value is not None):
            raise UnsupportedError(f"its inputs mix {site.dtype()} and {site.dtype(index)}")
        terms.append(argument(len(operands)))
        operands.append(name if value is None else value)
    if len(operands) > MAX_ARGUMENTS:
        raise UnsupportedError(f"its kernel takes at most {MAX_ARGUMENTS} inputs")
    return Expression(FORMULAS[node.op](site, *terms), tuple(operands))


def emit_formula(plan: Lowering, formula: Formula, arguments: Sequence[Tensor], y: Tensor) -> None:
    arguments = [tensor.broadcast(y.shape) for tensor in arguments]
    plan.emit(Elementwise(formula, tuple(tensor.view for tensor in arguments), y.view), *arguments, y)


def operand_tensor(site: Site, plan: Lowering, operand: str | Array) -> Tensor:
    """An argument of a formula. Constants stay in float32 whatever the precision."""
    value = site.constants.get(operand) if isinstance(operand, str) else operand
    if value is None:
        return plan.floats(site.node.inputs.index(str(operand)))
    return plan.constant(value.astype(np.float32, copy=False))


def elementwise(site: Site, plan: Lowering) -> None:
    others = () if site.node.op == "BatchNormalization" else site.node.inputs[1:]
    shape = broadcast_shape(site.shape(), *(site.shape(index) for index, name in enumerate(others, 1) if name))
    plan.check_floats(0)
    found = expression(site)
    arguments = [operand_tensor(site, plan, operand) for operand in found.operands]
    order = next((tensor.view.order for tensor in arguments if tensor.shape == shape), None)
    emit_formula(plan, found.formula, arguments, plan.output(0, plan.stored(site.dtype()), shape, order))


def cast(site: Site, plan: Lowering) -> None:
    # ONNX's codes for float32, float16 and float64.
    target = {1: FLOATS[1], 10: FLOATS[0], 11: FLOATS[2]}.get(site.need("to"))
    if target is None or site.dtype() not in FLOATS:
        raise UnsupportedError("its kernel casts only between float types")
    x = plan.input(0)
    if x.dtype == target == plan.stored(target):
        plan.alias(0, x)
    else:
        plan.copy(x, plan.output(0, plan.stored(target), x.shape, x.view.order))


OPS = frozenset({*FORMULAS, "BatchNormalization"})
RULES = {**dict.fromkeys(OPS, elementwise), "Cast": cast}
