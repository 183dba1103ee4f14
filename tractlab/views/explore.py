"""`tl.explore`: a model's graph, timings, activations and errors in one linked view."""

import copy
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import ipywidgets
import traitlets

from tractlab.core.errors import ArgumentError
from tractlab.core.layout import Layout
from tractlab.device import store
from tractlab.device.registry import available_devices
from tractlab.loaders import Source
from tractlab.measure.files import writing
from tractlab.measure.profile import Profile
from tractlab.measure.sides import checked, host_inputs
from tractlab.measure.trace import Trace
from tractlab.model import Model, load
from tractlab.ops.poolspec import PoolSpec
from tractlab.passes.bind import faults
from tractlab.runtime.network import ModelNode, Network
from tractlab.runtime.plan import Plan
from tractlab.tasks.pool import Pooling
from tractlab.views import explore_answers as answers
from tractlab.views.explore_answers import Answer
from tractlab.views.explore_study import COLORS, Study
from tractlab.views.explore_tensors import maps, tensor_card
from tractlab.views.graph_paint import Paint
from tractlab.views.graph_picture import picture
from tractlab.views.graph_scene import Scene
from tractlab.views.layout import show_layout
from tractlab.views.pool import show_pool
from tractlab.views.report import report
from tractlab.views.widget import Widget

if TYPE_CHECKING:
    import pandas as pd

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_INSTEAD = "showing='plan' draws a model's plan, and tl.show_pool a pool"
_SWITCHES = ("device", "precision", "place")


class Explorer(Widget):
    """Set `selection`, `showing`, `color`, `device`, `precision` or `place`, and the view follows; or read them."""

    script = "explore.js"
    styles = ("explore.css",)

    selection = traitlets.Unicode("", help="the name of a node, an input, an output or a step").tag(sync=True)
    showing = traitlets.Unicode("file", help="'file' or 'plan'").tag(sync=True)
    color = traitlets.Unicode("op").tag(sync=True)
    device = traitlets.Unicode("auto").tag(sync=True)
    precision = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    place = traitlets.Dict()
    revision = traitlets.Int(help="counts the times that the measurements went stale").tag(sync=True)
    opening = traitlets.Dict(help="all that the first picture needs").tag(sync=True)

    def __init__(self, model: Network, inputs: Any, options: dict[str, Any]) -> None:
        self.study, self.blocked = Study(model, inputs, options), faults(model.graph)
        opening = {
            **answers.overview(self.study, self.blocked),
            "scene": self.study.scene("file"),
            "paint": self.study.paint("file", "op"),
            "colors": ("op", "memory") if self.blocked else COLORS,
            "runnable": not self.blocked,
            "live": True,
        }
        super().__init__(opening=opening, **{name: options[name] for name in _SWITCHES if name in options})
        self.observe(self._restudy, _SWITCHES)
        self._frame = ipywidgets.VBox([self])

    @property
    def options(self) -> dict[str, Any]:
        """The view's settings as arguments of `compile`."""
        return dict(self.study.options)

    @property
    def node(self) -> ModelNode | None:
        """The selected node."""
        return self.study.model.node(self.selection) if self.selection in self.study.nodes else None

    @property
    def profile(self) -> Profile:
        self._follow_tunings()
        return self.study.profile

    @property
    def trace(self) -> Trace:
        return self.study.trace

    def table(self) -> "pd.DataFrame":
        """The timing table of what is showing: per node of the file, or per step of the plan."""
        return self.profile.table("step" if self.showing == "plan" else "node")

    def save(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that shows this view, with its profile, in any browser and with no network."""
        with writing(path, ".html", ".htm") as file:
            file.write_text(report(self), "utf-8")

    def picture(self) -> str:
        plain = (self.showing, self.color) == ("file", "op")
        scene = self.opening["scene"] if self.showing == "file" else self.study.scene("plan")
        paint = self.opening["paint"] if plain else self.study.paint(self.showing, self.color)
        return picture(scene, paint, self.opening["title"] + f": {paint['title']}" * (not plain), self.blocked)

    def answer_scene(self, showing: str) -> Scene:
        return self.study.scene(showing)

    def answer_paint(self, showing: str, color: str) -> Paint:
        return self.study.paint(showing, color)

    def answer_summary(self) -> Answer:
        return answers.summary(self.study)

    def answer_details(self, name: str) -> Answer:
        return answers.details(self.study, name, self.blocked, runnable=not self.blocked)

    def answer_timing(self, name: str) -> Answer:
        return answers.timing(self.study, name)

    def answer_tensor(self, name: str) -> Answer:
        return tensor_card(self.value(name)) | {"maps": self.answer_maps(name, 0)}

    def answer_maps(self, name: str, first: int) -> Answer | None:
        return maps(self.study.graph, name, self.value(name), first)

    def answer_field(self, name: str, channel: int, down: float, across: float) -> Answer:
        return answers.field(self.study, name, channel, down, across)

    def answer_devices(self) -> list[str]:
        return [device.name for device in available_devices()]

    def answer_place(self, name: str, device: str) -> None:
        self.place = {key: to for key, to in {**self.place, name: device}.items() if to}

    def answer_again(self) -> None:
        self._restudy()

    def answer_open(self, name: str, view: str) -> None:
        """Show a pool's window, layout or tuner under the graph."""
        node = self.study.model.node(name)
        x = None if self.blocked else self.value(node.node.input(0))
        if view == "tuner":
            tuner = self._tuner(node)
            tuner.observe(self._follow_tunings, "frame")
            self._open_below(tuner, view)
        elif view == "window":
            self._open_below(show_pool(node, x), view)
        else:
            self._open_below(show_layout(node if x is None else x, pool=node.pool), view)

    def _tuner(self, node: ModelNode) -> Widget:
        """On the work that the plan really does, which may have another layout, type or channel count than the file."""
        from tractlab.views.tuner import tuner  # it brings pandas, which the first picture should not wait for

        step = None if self.blocked else self.study.steps.get(node.name)
        task = next((task for task in (step.tasks if step else ()) if isinstance(task, Pooling)), None)
        if not (step and task and task.window == node.pool.window(task.x.shape)):
            return tuner(node, device=self.device)
        pool = replace(node.pool, layout=Layout(task.window.rank, task.channels_last).name)
        return tuner(pool, pool.axes.arrange(task.x.shape), task.x.dtype, step.device)

    def answer_body(self, name: str, attribute: str) -> None:
        """Show a subgraph of an If, Loop or Scan under the graph, as a model of its own."""
        body = self.study.nodes[name].attributes[attribute].closed(self.study.graph)
        self._open_below(Explorer(Model(body), None, {"device": self.device})._frame, "subgraph")

    def value(self, name: str) -> Any:
        """A weight, or an activation under the view's settings."""
        constants = self.study.graph.constants
        return constants[name] if name in constants else self.trace[name]

    def _open_below(self, widget: Any, what: str) -> None:
        close = ipywidgets.Button(description=f"Close the {what}")
        close.on_click(lambda _: self._show_below())
        self._show_below(widget, close)

    def _show_below(self, *widgets: Any) -> None:
        old, self._frame.children = self._frame.children[1:], (self, *widgets)
        for widget in old:
            widget.close()

    def _follow_tunings(self, _: object = None) -> None:
        if self.study.edition != store.edition:
            self._restudy()

    def _restudy(self, _: object = None) -> None:
        switched = {name: getattr(self, name) for name in _SWITCHES}
        self.study = Study(self.study.model, self.study.inputs, {**self.study.options, **switched})
        self.revision += 1

    @traitlets.validate(*_SWITCHES)
    def _valid_option(self, proposal: Any) -> Any:
        checked(self.study.graph, {"device": "cpu", proposal["trait"].name: proposal["value"]})
        return proposal["value"]

    @traitlets.validate("showing", "color")
    def _valid_choice(self, proposal: Any) -> Any:
        name, value = proposal["trait"].name, proposal["value"]
        choices = self.opening["colors"] if name == "color" else ("file",) if self.blocked else ("file", "plan")
        if value not in choices:
            why = " for a model that cannot run" * bool(self.blocked)
            raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}{why}, got {value!r}")
        return value

    @traitlets.validate("selection")
    def _valid_selection(self, proposal: Any) -> Any:
        name = proposal["value"]
        if not name or name in self.opening["scene"]["names"]:
            return name
        if name not in self.study.graph.producers and not self.blocked and name in self.study.steps:
            return name
        return self.study.model.node(name).name

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        # The cell shows a frame around this widget, which leaves room for a pool's views under it.
        data, metadata = super()._repr_mimebundle_(**kwargs)
        return data | {_WIDGET_VIEW: {**data[_WIDGET_VIEW], "model_id": self._frame.model_id}}, metadata

    def __repr__(self) -> str:
        chosen = f", {self.selection!r} selected" if self.selection else ""
        return f"<Explorer of {self.study.graph.name!r}: {len(self.study.nodes)} nodes, by {self.color}{chosen}>"


def explore(
    model: Network | Source, inputs: Any = None, *, showing: str = "file", color: str = "op", **options: Any
) -> Explorer:
    """The linked view of a model, or of a file. It opens at once, and runs the model only when a click needs that.

    `showing` is `"file"` or `"plan"`. `color` is op, device, time, layout, memory or error. `options` are those of
    `compile`. Without `inputs`, seeded ones are used.
    """
    if isinstance(model, Plan | PoolSpec | ModelNode):
        raise ArgumentError(f"explore takes a model or its file, got {type(model).__name__}; {_INSTEAD}")
    network = model if isinstance(model, Network) else load(model)
    options = {name: value for name, value in options.items() if value is not None}
    if options:
        settled = checked(network.graph, options)
        options |= {"precision": "float16" if settled.half else "float32"} if "precision" in options else {}
        options |= {"device": settled.device.name} if options.get("device", "auto") != "auto" else {}
    if inputs is not None:
        inputs = copy.deepcopy(host_inputs(network, inputs, options))
    view = Explorer(network, inputs, options)
    view.showing, view.color = showing, color
    return view
