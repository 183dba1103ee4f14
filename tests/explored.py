"""Small models for the tests of profile, trace, diff, compare and the explorer."""

import numpy as np

from tractlab.testing import graph_model, graph_proto, node

HOSTILE = '<img src=x onerror="window.hacked=1"></script>$\\frac$'


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def block(pool="pool"):
    """A fused convolution, a pool that a rewrite moves, a Concat written in place, and two ops for the library."""
    nodes = [
        node("Conv", "x w1 b1", "c", name="conv", pads=[1] * 4),
        node("Relu", "c", "r", name="relu"),
        node("AveragePool", "r", "a", name="average", kernel_shape=[3, 3], pads=[1] * 4),
        node("Conv", "a w2 b2", "n", name="narrow"),
        node("Concat", "r n", "j", name="join", axis=1),
        node("MaxPool", "j", "p", name=pool, kernel_shape=[2, 2], strides=[2, 2]),
        node("Sin", "p", "s", name="sine"),
        node("Cos", "s", "y", name="cosine"),
    ]
    weights = {"w1": normal(16, 3, 3, 3) / 5, "b1": normal(16), "w2": normal(8, 16, 1, 1) / 4, "b2": normal(8)}
    x = normal(1, 3, 12, 12, seed=1)
    return graph_model(nodes, {"x": x}, weights), x


def blocked():
    """A model with an op that nothing can run."""
    nodes = [node("Relu", "x", "r"), node("Mystery", "r", "m", name="mystery", domain="acme"), node("Add", "m w", "y")]
    return graph_model(nodes, {"x": normal(1, 40)}, {"w": normal(1, 40)})


def branching():
    """An If whose branches read a tensor and a weight from outside."""
    branches = {
        f"{name}_branch": graph_proto([node(op, "r w", name)], {}).graph
        for name, op in (("then", "Add"), ("else", "Mul"))
    }
    nodes = [node("Relu", "x", "r"), node("If", "which", "y", name="choice", **branches)]
    return graph_model(nodes, {"x": normal(1, 40), "which": np.array(True)}, {"w": normal(1, 40)})


def tall(blocks):
    """Inception-like blocks of ten nodes each."""
    nodes, x = [], "x"
    for index in range(blocks):
        names = [f"block{index}/{part}" for part in "abcdefghij"]
        for branch in range(3):
            pool, conv, relu = names[3 * branch : 3 * branch + 3]
            nodes += [
                node("MaxPool", [x], pool, kernel_shape=[3, 3], pads=[1] * 4),
                node("Conv", [pool, "w"], conv),
                node("Relu", conv, relu),
            ]
        nodes.append(node("Sum", names[2:9:3], x := names[9]))
    return graph_model(nodes, {"x": normal(1, 4, 8, 8)}, {"w": normal(4, 4, 1, 1) / 8})
