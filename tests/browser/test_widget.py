"""What every widget inherits: shared modules, the theme, and questions to Python."""

from playwright.sync_api import expect

MODULE = """
import { ask, h, mount } from "./dom.js";
import { color } from "./color.js";
export default { render({ model, el }) {
  const out = h("output", { style: `color: ${color("blue")}` }, "<b>text</b>");
  const halve = async (n) => out.replaceChildren(await ask(model, "halve", { n }).catch((error) => error.message));
  mount(el, "probe").append(h("p", {}, [8, 7].map((n) => h("button", { onclick: () => halve(n) }, n))), out);
} };
"""

PROBE = f"""
import pathlib
from tractlab.views.widget import Widget
pathlib.Path("probe.js").write_text({MODULE!r})

class Probe(Widget):
    script = str(pathlib.Path("probe.js").resolve())

    def picture(self):
        return "<svg></svg>"

    def answer_halve(self, n):
        if n % 2:
            raise tl.TractlabError(f"{{n}} is odd")
        self.last = n
        return n // 2

probe = Probe()
probe
"""


def test_a_widget_asks_python_and_follows_the_theme(notebook):
    view = notebook.show(PROBE)
    output = view.locator("output")
    expect(output).to_have_text("<b>text</b>")
    view.get_by_role("button", name="8").click()
    expect(output).to_have_text("4")
    view.get_by_role("button", name="7").click()
    expect(output).to_have_text("7 is odd")
    assert notebook.ask("probe.last") == 8
    assert notebook.ask("probe._repr_mimebundle_()[0]['image/svg+xml']") == "<svg></svg>"
    expect(output).to_have_css("color", "rgb(0, 114, 178)")
    notebook.theme("dark")
    expect(output).to_have_css("color", "rgb(86, 180, 233)")
