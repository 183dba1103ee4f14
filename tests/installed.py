"""Installs tractlab into an empty environment outside the checkout, and uses it there as a newcomer would.

usage: python tests/installed.py [requirement]

The default is a wheel built from the sdist. Another requirement might be `git+file:///path/to/tractlab`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

CHECKOUT = Path(__file__).resolve().parents[1]


def check(folder, requirement=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["TRACTLAB_CACHE_DIR"] = str(folder / "cache")

    def run(*command):
        subprocess.run([str(part) for part in command], cwd=folder, env=environment, check=True)

    uv, scripts = find_uv_bin(), folder / "venv" / "bin"
    if requirement is None:
        run(uv, "build", "--quiet", "--out-dir", "dist", CHECKOUT)
        requirement = next(folder.glob("dist/*.whl")).as_uri()
    run(uv, "venv", "--quiet", "--python", sys.executable, "venv")
    run(uv, "pip", "install", "--quiet", "--python", scripts / "python", f"tractlab[lab] @ {requirement}")
    run(scripts / "tractlab", "doctor")
    run(scripts / "python", "-c", "import tractlab as tl; tl.zoo.tiny_cnn().save('model.onnx')")
    run(scripts / "tractlab", "report", "model.onnx", "-o", "report.html")
    assert "MaxPool" in (folder / "report.html").read_text(encoding="utf-8")
    (starter,) = folder.glob("venv/lib/*/site-packages/tractlab/notebooks/01_*.ipynb")
    run(scripts / "python", "-m", "jupyter", "execute", starter)
    # The kernel sources travel in the wheel, though only a GPU reads them.
    packed, written = (sorted(p.name for p in root.glob("kernels/**/*.*")) for root in (starter.parents[1], CHECKOUT))
    assert packed == written


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        check(Path(name), *sys.argv[1:])
