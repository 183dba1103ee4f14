"""The `tractlab` command."""

import argparse
import json
import shutil
import subprocess
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tractlab import __version__
from tractlab.core.errors import ArgumentError, TractlabError

_STARTER = "01_first_model.ipynb"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tractlab", description="Explore, profile and tune ONNX and TFLite models.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    report = commands.add_parser("report", help="write one offline HTML file with a model's graph and profile")
    report.add_argument("model", type=Path)
    report.add_argument("-o", "--output", type=Path, help="default: the model's name with .html, in this folder")
    report.add_argument("--device", default="auto")
    report.add_argument("--precision", choices=("float32", "float16"))
    report.add_argument("--threads", type=int)
    report.add_argument("--shape", action="append", default=[], metavar="NAME=SIZES", help="batch=4, or x=1x3x224x224")

    lab = commands.add_parser("lab", help="open a starter notebook", epilog="Other options are passed to JupyterLab.")
    lab.add_argument("model", type=Path, nargs="?", help="default: a tour with Inception v3")
    lab.add_argument("--folder", type=Path, default=Path("tractlab-notebooks"), help="where the notebooks are copied")

    commands.add_parser("doctor", help="check every device on this machine")

    options, rest = parser.parse_known_args(arguments)
    if rest and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if options.command == "report":
            return _report(options)
        if options.command == "lab":
            return _lab(options.model, options.folder, rest)
        from tractlab import doctor

        return doctor.main()
    except (TractlabError, OSError) as error:
        print(f"tractlab: {error}", file=sys.stderr)
        return 1


def _report(options: argparse.Namespace) -> int:
    from tractlab.model import load
    from tractlab.views.explore import explore

    output = options.output or Path(options.model.name).with_suffix(".html")
    if output.resolve() == options.model.resolve():
        raise ArgumentError(f"the report would overwrite the model {output}; give another name with -o")
    model = load(options.model, dict(map(_shape, options.shape)) or None)
    explore(model, device=options.device, precision=options.precision, threads=options.threads).save(output)
    print(output)
    return 0


def _shape(setting: str) -> tuple[str, int | tuple[int, ...]]:
    name, _, sizes = setting.rpartition("=")
    parts = sizes.replace(",", "x").removesuffix("x").split("x")
    if not name or not all(part.isdecimal() for part in parts):
        raise ArgumentError(f"--shape takes a dimension such as batch=4 or an input such as x=1x3x8x8, got {setting!r}")
    return name, int(sizes) if sizes.isdecimal() else tuple(map(int, parts))


def _lab(model: Path | None, folder: Path, rest: Sequence[str]) -> int:
    if find_spec("jupyterlab") is None:
        raise TractlabError("JupyterLab is not installed; run `pip install 'tractlab[lab]'`")
    command = [sys.executable, "-m", "jupyterlab", str(starter(model, folder)), *rest]
    with subprocess.Popen(command) as server:
        while server.returncode is None:
            with suppress(KeyboardInterrupt):  # JupyterLab gets it too, and asks before it stops
                server.wait()
    return server.returncode


def starter(model: Path | None, folder: Path) -> Path:
    """Copy the notebooks into `folder`, keeping any that are there, and give the one to open."""
    if model and not model.is_file():
        raise ArgumentError(f"there is no model file at {model}")
    package = Path(__file__).parent
    shipped = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in shipped.glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)
    if model is None:
        return folder / _STARTER
    # Models often share a name, such as model.onnx, and each needs a notebook of its own.
    path = folder / f"{model.stem}-{zlib.crc32(bytes(model.resolve())):08x}.ipynb"
    if not path.exists():
        sources = (
            f"import tractlab as tl\n\nmodel = tl.load({str(model.resolve())!r})\nmodel",
            "tl.explore(model)",
            "profile = model.profile()\nprofile",
            "profile.plot()",
        )
        blank: dict[str, object] = {"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": []}
        cells = [{**blank, "id": f"cell-{index}", "source": source} for index, source in enumerate(sources)]
        template = json.loads((shipped / _STARTER).read_text("utf-8"))
        path.write_text(json.dumps(template | {"cells": cells}, indent=1), "utf-8")
    return path
