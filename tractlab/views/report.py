"""The explorer as one HTML file that needs no kernel and no network."""

import base64
import itertools
import json
import warnings
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from tractlab.core import theme
from tractlab.core.errors import TractlabError, TractlabWarning
from tractlab.views import explore_answers
from tractlab.views.explore_tensors import tensor_card
from tractlab.views.widget import module_source

if TYPE_CHECKING:
    from tractlab.views.explore import Explorer

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; script-src data:; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
<style>{style}
body {{ margin: 0; --tl-height: calc(100vh - 104px); }} body.dark {{ background: {dark}; }}
body .tl.tl-explore {{ border: 0; border-radius: 0; }}
</style></head>
<body><noscript>{picture}</noscript>
<script id="report" type="application/json">{data}</script>
<script type="module" src="data:text/javascript;base64,{script}"></script>
</body></html>
"""


def report(view: "Explorer") -> str:
    """A model that cannot run still gets its graph, attributes and weight statistics, with a warning."""
    obstacle = _obstacle(view)
    colors = ["op", "memory"] if obstacle else [c for c in view.opening["colors"] if c != "error" or c == view.color]
    opening = {**view.opening, "live": False, "runnable": not obstacle, "colors": colors}
    if obstacle:
        warnings.warn(f"the report has no profile: {obstacle}", TractlabWarning, stacklevel=3)
        opening["facts"] = [*opening["facts"], ("no profile", obstacle)]
    traits = {name: getattr(view, name) for name in ("selection", "showing", "color")} | {"opening": opening}
    data = json.dumps([traits, list(_answers(view, colors, obstacle))], separators=(",", ":"), allow_nan=False)
    return _PAGE.format(
        title=escape(opening["title"]),
        style=view._css,
        dark=theme.palette("dark")["paper"],
        picture=view.picture(),
        data=data.replace("<", "\\u003c"),
        script=base64.b64encode(module_source("report.js").encode()).decode(),
    )


def _obstacle(view: "Explorer") -> str:
    try:
        view.answer_summary()
    except TractlabError as error:
        return str(error)
    return ""


def _answers(view: "Explorer", colors: list[str], obstacle: str) -> Iterator[tuple[str, dict[str, str], Any]]:
    """Every question that the browser can ask, with the reply. Arguments are in the order in which it gives them."""

    def asked(question: str, **arguments: str) -> tuple[str, dict[str, str], Any]:
        try:
            return question, arguments, {"result": getattr(view, f"answer_{question}")(**arguments)}
        except TractlabError as error:
            return question, arguments, {"error": str(error)}

    study = view.study
    showings = ["file"] if obstacle else ["file", "plan"]
    yield from (asked("paint", showing=showing, color=color) for showing in showings for color in colors)
    tensors = list(study.graph.constants.items())
    for name in dict.fromkeys(box.name for showing in showings for box in study.drawing(showing).boxes):
        details = explore_answers.details(study, name, view.blocked, runnable=not obstacle)
        yield "details", {"name": name}, {"result": details}
        if details["timed"]:
            yield asked("timing", name=name)
    if not obstacle:
        yield from (asked("summary"), asked("scene", showing="plan"))
    made = () if obstacle else (pair for visit in study.trace.steps() for pair in visit.outputs.items())
    for name, value in itertools.chain(tensors, () if obstacle else study.values.items(), made):
        yield "tensor", {"name": name}, {"result": tensor_card(value)}
