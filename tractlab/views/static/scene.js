// Shows a scene that Python drew, and marks its cells by key.
import { groupBy, h, s } from "./dom.js";

/** The scene's SVG in a `div`. Python escapes all text in it. */
export function stage(markup) {
  const node = h("div", { class: "tl-stage" });
  node.innerHTML = markup;
  return node;
}

/** Replace the marks under `node`. `marks` lists [key, name] pairs, and `styles` has each name's attributes. */
export function mark(node, marks, styles) {
  node.cells ??= groupBy(node.querySelectorAll("rect[data-key]"), (cell) => cell.dataset.key);
  const rects = marks.flatMap(([key, name]) =>
    (node.cells.get(key) ?? []).map((cell) => {
      const place = Object.fromEntries(["x", "y", "width", "height", "rx"].map((a) => [a, cell.getAttribute(a)]));
      return s("rect", { ...place, ...styles[name], "data-mark": name, "data-of": key });
    }),
  );
  node.hoverLayer ??= node.querySelector(".marks").appendChild(s("g"));
  node.hoverLayer.replaceChildren(...rects);
}

/** The side and index of a key such as `in:-1,3`. */
export function parse(key) {
  const [side, index] = key.split(":");
  return [side, index.split(",").map(Number)];
}

/** Set a trait and send it to Python. */
export function put(model, trait, value) {
  model.set(trait, value);
  model.save_changes();
}

/** A number box that reports each edit that leaves a number in it. */
export function numberBox(name, min, max, onvalue, step = 1) {
  const oninput = ({ target }) => Number.isFinite(target.valueAsNumber) && onvalue(target.valueAsNumber);
  return h("input", { type: "number", name, "aria-label": name, min, max, step, oninput });
}

/** Show a value in a control, unless someone is typing there. */
export function display(control, value) {
  if (control.type === "checkbox") control.checked = value;
  else if (control.tagName === "SELECT" || !control.matches(":focus")) control.value = value;
}
