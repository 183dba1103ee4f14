"""The colours of every view, in light and dark. Widgets get them as the CSS variables `--tl-NAME`.

The hues are those of the Okabe-Ito palette, which stay apart under the common kinds of colour blindness.
"""

from collections.abc import Mapping
from typing import Literal

from tractlab.core.errors import ArgumentError

Theme = Literal["light", "dark"]

_COLORS = {
    "paper": ("#ffffff", "#15181d"),
    "panel": ("#f4f6f9", "#20252d"),
    "line": ("#d3d9e1", "#3b434f"),
    "muted": ("#5d6877", "#9ba6b5"),
    "ink": ("#1b2330", "#e9edf3"),
    "blue": ("#0072b2", "#56b4e9"),
    "sky": ("#56b4e9", "#2b83ba"),
    "orange": ("#e69f00", "#f0ad1f"),
    "red": ("#c75000", "#ff8440"),
    "green": ("#00875f", "#2cc79c"),
    "purple": ("#b8598e", "#dc8fba"),
    "yellow": ("#f0e442", "#cfc43a"),
}

SERIES = ("blue", "orange", "green", "purple", "sky", "red", "yellow", "muted")
"""The order in which categories take colours."""

FONT = "system-ui, -apple-system, 'Segoe UI', 'Liberation Sans', Arial, sans-serif"

# How JupyterLab and Notebook, VS Code, Colab and marimo mark a dark theme.
_DARK_HOSTS = ':is([data-jp-theme-light="false"], .vscode-dark, html[theme="dark"], body.dark)'


def palette(theme: Theme = "light") -> Mapping[str, str]:
    """Each colour's name and its `#rrggbb`."""
    if theme not in ("light", "dark"):
        raise ArgumentError(f"theme {theme!r} is unknown; use 'light' or 'dark'")
    return {name: pair[theme == "dark"] for name, pair in _COLORS.items()}


def variables(theme: Theme = "light") -> str:
    """The CSS declarations of a theme, such as a static picture puts in its `style`."""
    colors = "".join(f"--tl-{name}:{color};" for name, color in palette(theme).items())
    return f"{colors}--tl-font:{FONT};color-scheme:{theme};"


def stylesheet() -> str:
    """The variables for elements of class `tl`, following the theme of the page."""
    return f".tl{{{variables('light')}}}\n{_DARK_HOSTS} .tl{{{variables('dark')}}}\n"
