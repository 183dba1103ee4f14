"""The model that people hold."""

from collections import Counter
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from tractlab.core.text import card
from tractlab.device.library import blocked
from tractlab.loaders import Source, read
from tractlab.measure.cut import KEPT_BYTES, cut
from tractlab.measure.files import writing
from tractlab.measure.summary import model_ends, model_facts
from tractlab.passes.sizes import Shapes
from tractlab.runtime.network import Network

if TYPE_CHECKING:
    from tractlab.measure.profile import Profile
    from tractlab.measure.trace import Trace

Names = str | Sequence[str] | None


class Model(Network):
    """An immutable model: list it, run it, and find out where its time and its errors come from."""

    def profile(self, inputs: Any = None, *, budget: float | None = None, **options: Any) -> "Profile":
        """Time every step of the plan for `budget` seconds, by default 0.1 to 1. `options` are those of `compile`."""
        from tractlab.measure.profile import profile

        return profile(self, inputs, budget=budget, **options)

    def trace(self, inputs: Any = None, *, max_bytes: int = KEPT_BYTES, **options: Any) -> "Trace":
        """Every tensor of a run by its name in the file. Those past `max_bytes` are computed again when asked for."""
        from tractlab.measure.trace import trace

        return trace(self, inputs, max_bytes=max_bytes, **options)

    def cut(self, inputs: Names = None, outputs: Names = None) -> Model:
        """The sub-model between these tensors, by default the model's own inputs and outputs.

        A node's name stands for its first output. Weights are shared, not copied.
        """
        return Model(cut(self.graph, inputs, outputs))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as one ONNX file of up to 2 GB."""
        from tractlab.measure.peers import model_bytes

        with writing(path, ".onnx") as file:
            file.write_bytes(model_bytes(self.graph))

    def _repr_html_(self) -> str:
        counts = Counter(node.op for node in self.graph.nodes).most_common()
        ops = ", ".join(f"{count} {op}" for op, count in counts[:12]) + ", …" * (len(counts) > 12)
        trouble = [f"{name!r}: {reason}" for name, reason in blocked(self.graph).items()]
        warning = {"cannot run": trouble[0] + f" (and {len(trouble) - 1} more)" * (len(trouble) > 1)} if trouble else {}
        return card(self.graph.name, {**model_ends(self.graph), **model_facts(self.graph), "ops": ops, **warning})


def load(source: Source, shapes: Shapes | None = None) -> Model:
    """Open an ONNX or TFLite model from a path, bytes or an `onnx.ModelProto`.

    `shapes` fixes open sizes: it maps input names to shapes, or dimension names to sizes.
    """
    return Model(read(source), shapes)
