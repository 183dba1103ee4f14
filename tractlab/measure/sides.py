"""What a measurement runs on: its inputs, and each side's device, options or peer."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tractlab.core.errors import ArgumentError, DeviceError
from tractlab.core.graph import Graph
from tractlab.device.registry import find_device
from tractlab.measure.peers import PEERS
from tractlab.passes.sizes import input_types
from tractlab.runtime.network import Network
from tractlab.runtime.options import Options
from tractlab.runtime.plan import on_host

OPTIONS = {name: p.default for name, p in inspect.signature(Network.compile).parameters.items() if name != "self"}
"""The arguments of `compile`, with their defaults."""

_NAMED = "name a device with device=, the sides of diff with a= and b=, and those of compare with on="


@dataclass(frozen=True)
class Side:
    """A peer, or else tractlab under some options."""

    label: str
    peer: str
    options: Mapping[str, Any]

    @classmethod
    def of(cls, side: str | Mapping[str, Any]) -> Side:
        if isinstance(side, Mapping):
            settings = (f"{name}={value}" for name, value in side.items() if name != "device" and value is not None)
            return cls(" ".join((find_device(side.get("device", "auto")).name, *settings)), "", dict(side))
        if not isinstance(side, str):
            raise ArgumentError(f"a side is a device's name, a dict of options or a peer's name, got {side!r}")
        if (name := side.strip().lower()) in PEERS:
            return cls(name, name, {})
        try:
            return cls.of({"device": name})
        except DeviceError as error:
            raise DeviceError(f"{error}\nA side may also be a peer: {', '.join(PEERS)}.") from None


def checked(graph: Graph, options: Mapping[str, Any]) -> Options:
    """Options as `compile` would read them, with nothing compiled."""
    if unknown := options.keys() - OPTIONS.keys():
        raise ArgumentError(f"there is no option {min(map(str, unknown))!r}; the options are {', '.join(OPTIONS)}")
    return Options.of(graph, **{name: value for name, value in (OPTIONS | dict(options)).items() if name != "shapes"})


def host_inputs(model: Network, inputs: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs by name as host values, or seeded ones. The model and the options are checked on the way."""
    if not isinstance(model, Network):
        raise ArgumentError(f"expected a model, got {type(model).__name__}; open one with tl.load")
    checked(model.graph, options)
    graph = replace(model.graph, types=input_types(model.graph, options.get("shapes")))
    try:
        return on_host(graph, inputs)
    except ArgumentError:
        if any(isinstance(item, str | Network) for item in (inputs if isinstance(inputs, list | tuple) else [inputs])):
            raise ArgumentError(f"expected inputs, or None for seeded ones, got {inputs!r:.60}; {_NAMED}") from None
        raise
