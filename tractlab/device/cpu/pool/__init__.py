"""Pooling on the CPU. `rules` picks among the strategies, and each strategy has a module."""

from tractlab.device.cpu.family import Family
from tractlab.device.cpu.pool import rules, unpool
from tractlab.tasks.pool import Pooling, Unpooling

FAMILIES = {Pooling: Family(rules.design, rules.knobs, rules.space), Unpooling: Family(unpool.design)}
