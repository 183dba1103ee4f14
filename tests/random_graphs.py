"""Seeded small graphs, rich in the patterns that passes look for."""

import numpy as np

from tractlab.testing import node


class _Builder:
    def __init__(self, seed):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], {}
        self.shapes = {"x": (self.pick([1, 2]), self.pick([3, 8, 16]), 5, 6)}

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, array):
        self.constants[name := f"k{len(self.constants)}"] = np.asarray(array)
        return name

    def weights(self, *shape, scale=1.0):
        return self.constant((self.rng.standard_normal(shape) * scale).astype(np.float32))

    def add(self, op, inputs, shape=None, **attributes):
        self.nodes.append(node(op, inputs, name := f"t{len(self.nodes)}", **attributes))
        self.shapes[name] = shape or self.shapes[inputs[0]]
        return name

    def alike(self, x, free_axis=None):
        def key(name):
            return [size for axis, size in enumerate(self.shapes[name]) if axis != free_axis]

        return self.pick([name for name in self.shapes if key(name) == key(x)])

    def conv(self, x, kernel=None):
        n, c, h, w = self.shapes[x]
        kernel, groups = kernel or self.pick([1, 1, 3]), self.pick([1, 1, 1, c])
        out = c if groups > 1 else self.pick([8, 8, 16, 5])
        terms = [self.weights(out, c // groups, kernel, kernel, scale=(groups / c) ** 0.5 / kernel), self.weights(out)]
        return self.add("Conv", [x, *terms[: self.pick([1, 2])]], (n, out, h, w), group=groups, pads=[kernel // 2] * 4)

    def norm(self, x):
        c = self.shapes[x][1]
        variance = self.constant(self.rng.uniform(0.5, 2, c).astype(np.float32))
        return self.add("BatchNormalization", [x, self.weights(c), self.weights(c), self.weights(c), variance])

    def activation(self, x):
        return self.add(self.pick(["Relu", "Relu", "Tanh", "LeakyRelu", "HardSwish", "Sin"]), [x])

    def scale(self, x):
        _, c, _, w = self.shapes[x]
        terms = [x, self.weights(*self.pick([(c, 1, 1), (1, c, 1, 1), (w,), ()]))][:: self.pick([1, -1])]
        return self.add(self.pick(["Add", "Sub", "Mul"]), terms, self.shapes[x])

    def combine(self, x):
        return self.add(self.pick(["Add", "Sub", "Max"]), [x, self.alike(x)])

    def pool(self, x):
        counted = self.pick([{}, {"count_include_pad": 0}, {"count_include_pad": 1}])
        y = self.add("AveragePool" if counted else "MaxPool", [x], kernel_shape=(3, 3), pads=[1] * 4, **counted)
        return self.conv(y, 1) if self.pick([0, 1]) else y

    def concat(self, x):
        axis = self.pick([1, 1, 1, 2])
        pieces = [x, *(self.alike(x, axis) for _ in range(self.pick([1, 2])))]
        shape = list(self.shapes[x])
        shape[axis] = sum(self.shapes[name][axis] for name in pieces)
        return self.add("Concat", pieces, tuple(shape), axis=axis)

    def transposed(self, x):
        axes = self.pick([(0, 2, 3, 1), (0, 1, 3, 2)])
        y = self.add("Transpose", [x], tuple(self.shapes[x][axis] for axis in axes), perm=axes)
        y = self.pick([self.activation, self.scale, self.concat, self.padded, self.combine])(y)
        back = np.argsort(axes).tolist()
        return self.add("Transpose", [y], tuple(self.shapes[y][axis] for axis in back), perm=back)

    def padded(self, x):
        n, c, h, w = self.shapes[x]
        return self.add("Pad", [x, self.constant([0, 0, 1, 0, 0, 0, 0, 2])], (n, c, h + 1, w + 2))

    def reversed(self, x):
        return self.add("Slice", [x, *(self.constant([value]) for value in (-1, -99, self.pick([1, 2, 3]), -1))])


def random_graph(seed):
    """The nodes, inputs, constants and outputs of a graph."""
    b = _Builder(seed)
    moves = [b.conv, b.conv, b.conv, b.norm, b.activation, b.activation, b.scale, b.combine, b.pool, b.concat]
    moves += [b.transposed, b.padded, b.reversed]
    while len(b.nodes) < 12:
        names = list(b.shapes)
        b.pick(moves)(b.pick([names[-1], names[-1], b.pick(names)]))
    read = {name for one in b.nodes for name in one.input}
    outputs = [name for name in list(b.shapes)[1:] if name not in read or b.rng.random() < 0.1]
    return b.nodes, {"x": b.rng.standard_normal(b.shapes["x"]).astype(np.float32)}, b.constants, outputs
