"""The base of every widget: a static picture first, with interaction layered on top."""

import base64
import re
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import anywidget

from tractlab.core import theme
from tractlab.core.errors import TractlabError

STATIC = Path(__file__).with_name("static")

_IMPORT = re.compile(r'(?<=from ")\./([\w-]+\.js)(?=")')


@cache
def module_source(name: str) -> str:
    """A module in static/, with each `from "./other.js"` made a data URL, since a widget has no URL to resolve it."""

    def inline(match: re.Match[str]) -> str:
        return "data:text/javascript;base64," + base64.b64encode(module_source(match[1]).encode()).decode()

    return _IMPORT.sub(inline, (STATIC / name).read_text("utf-8"))


class Widget(anywidget.AnyWidget):
    """A subclass names its files in static/, and writes `picture` and `__repr__`.

    `ask(model, "name", {...})` in the browser calls the method `answer_name(...)` and gets its JSON result.
    """

    script: ClassVar[str]
    styles: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **traits: Any) -> None:
        sheets = ((STATIC / name).read_text("utf-8") for name in ("theme.css", *self.styles))
        self._css = theme.stylesheet() + "\n".join(sheets)
        self._esm = module_source(self.script)
        super().__init__(**traits)
        self.on_msg(self._answer)

    def picture(self) -> str:
        """What is shown where no widget can run, such as in an export: one `<svg>`, or HTML with no script."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        picture = self.picture()
        return {**data, "image/svg+xml" if picture.startswith("<svg") else "text/html": picture}, metadata

    def _answer(self, _: object, message: Any, buffers: object) -> None:
        if not (isinstance(message, dict) and "ask" in message):
            return
        try:
            result = getattr(self, f"answer_{message['ask']}")(**message["arguments"])
        except Exception as error:
            self.send({"reply": message["id"], "error": str(error) or type(error).__name__})
            if not isinstance(error, TractlabError):
                raise
        else:
            self.send({"reply": message["id"], "result": result})
