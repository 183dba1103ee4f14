"""tl.tuner under a mouse."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_fit import FAULTS
from tests.tuned import POOL, SHAPE, knobs_in_a_new_process
from tractlab.core.errors import DeviceError
from tractlab.device.registry import find_device


@pytest.fixture
def shared_store(notebook, tmp_path, monkeypatch):
    """One store for the notebook's kernel and for new processes, which later tests do not see."""
    monkeypatch.setenv("TRACTLAB_CACHE_DIR", str(tmp_path))
    notebook.run(f"import os; usual = dict(os.environ); os.environ['TRACTLAB_CACHE_DIR'] = {str(tmp_path)!r}")
    yield
    notebook.run("view.close(); tl.tunings().clear(); os.environ.update(usual)")


@pytest.mark.parametrize("name, dial", [("cpu", "unroll"), ("opencl", "threadgroup x")])
def test_slide_sweep_stop_and_keep(notebook, shared_store, name, dial):
    try:
        find_device(name)
    except DeviceError as error:
        pytest.skip(str(error))
    notebook.resize(900)
    view = notebook.show(f"view = tl.tuner(tl.{POOL!r}, {SHAPE}, device={name!r}); view")
    reading, news, slider = view.locator(".tl-reading"), view.locator(".tl-news"), view.get_by_role("slider", name=dial)
    sweep, stop, keep = (view.get_by_role("button", name=label) for label in ("Sweep", "Stop", re.compile("Ke(ep|pt)")))
    expect(view).to_contain_text("copy floor")
    default = notebook.ask("view.knobs")

    slider.press("End" if slider.input_value() == "0" else "Home")
    expect(news).to_have_text("3 measured")
    expect(reading).to_contain_text("the default")
    moved = notebook.ask("view.knobs")
    assert moved != default
    microseconds = notebook.ask("view.session.trial.time_us")
    expect(view.locator("output")).to_have_text(f"{microseconds:.3g} µs")

    box = view.get_by_role("spinbutton", name=dial.split()[-1], exact=True)
    box.fill("4096")
    expect(view.get_by_role("alert").last).to_contain_text(re.compile("but the most is|must be from 1 to"))
    expect(keep).to_be_disabled()
    slider.press("Home")
    expect(reading).to_contain_text("verified")

    sweep.click()
    expect(news).to_contain_text(re.compile(r"Sweeping: ([5-9]|\d\d+) measured"))
    slider.press("ArrowRight")
    stop.click()
    expect(news).to_contain_text("Stopped")
    assert notebook.ask("view.wait().result.ending") == "stopped"

    cells = notebook.ask("view.frame['cells']")
    key, (chosen, _) = next((key, cell) for key, cell in cells.items() if "µs" in cell[1] and cell[0] != default)
    view.locator(f'[data-key="{key}"]').click()
    expect(slider).to_have_attribute("aria-valuetext", str(chosen.get("unroll") or chosen["threadgroup"][0]))
    keep.click()
    expect(keep).to_have_text("Kept")
    (used,) = knobs_in_a_new_process(name)
    assert {knob: list(value) if isinstance(value, tuple) else value for knob, value in used.items()} == chosen

    assert view.evaluate(FAULTS) == []
    view.get_by_text("Source as compiled").click()
    expect(view.locator("pre")).to_contain_text("define")
    view.locator("[name=layout]").select_option("NHWC")
    expect(view.locator("[name=shape]")).to_have_value("4x12x14x4")
    view.locator("[name=shape]").fill("4x12")
    view.locator("[name=shape]").press("Enter")
    expect(view.get_by_role("alert").first).to_contain_text("has 4 axes")
