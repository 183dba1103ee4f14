"""The pools that the CPU and GPU benchmarks time."""

import csv
from dataclasses import dataclass
from pathlib import Path

from tractlab.runtime.pooling import Pool


@dataclass(frozen=True)
class Case:
    """A square window. The pads apply to both axes."""

    name: str
    op: str
    c: int
    h: int
    w: int
    kernel: int
    stride: int
    pad_before: int
    pad_after: int
    count_include_pad: int

    def pool(self, layout: str) -> Pool:
        padding, counted = [(self.pad_before, self.pad_after)] * 2, bool(self.count_include_pad)
        return Pool(self.op, self.kernel, self.stride, padding, layout=layout, count_include_pad=counted)

    def shape(self, layout: str, batch: int) -> tuple[int, ...]:
        return self.pool(layout).axes.arrange((batch, self.c, self.h, self.w))


def read(name: str) -> list[Case]:
    """`suite` is what the kernels' rules were tuned on, and `untuned` is what they were not."""
    with Path(__file__).with_name(f"pool_{name}.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    return [Case(name, op, *map(int, numbers)) for name, op, *numbers in rows]
