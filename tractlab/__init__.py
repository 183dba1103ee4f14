"""tractlab: a notebook workbench around a fast inference engine.

Each public name is imported on first use, so that `import tractlab` is instant and touches no device.
"""

from tractlab.core.forking import imported as _imported

__version__ = "0.1.0"

_HOMES = {
    "core.errors": ("TractlabError", "TractlabWarning"),
    "device.registry": ("devices",),
    "runtime.arrays": ("to_device", "convert_layout"),
    "runtime.pooling": ("Pool", "max_pool", "avg_pool", "sum_pool", "lp_pool"),
    "model": ("Model", "load"),
    "measure.compare": ("compare",),
    "measure.diff": ("diff",),
    "tuning.edits": ("kernel_source",),
    "tuning.tune": ("tune", "tunings"),
    "views.explore": ("explore",),
    "views.layout": ("show_layout",),
    "views.pool": ("show_pool",),
    "views.tuner": ("tuner",),
}
_MODULES = ("backend", "testing", "zoo")
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}

__all__ = [*_HOME_OF, *_MODULES]


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _imported(name)
    if name not in _HOME_OF:
        raise AttributeError(f"module 'tractlab' has no attribute {name!r}")
    value = globals()[name] = getattr(_imported(_HOME_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
