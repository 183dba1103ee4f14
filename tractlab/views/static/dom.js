// Small DOM and messaging functions that every view shares.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

/** An HTML element. `onclick` and the like add listeners. Strings among the children stay text, never markup. */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** An SVG element, made as by `h`. */
export const s = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** `Map.groupBy`, which Safari has only from 17.4. */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}

/** The themed root of a view. It takes the focus, and keeps the notebook's shortcuts away from its keys. */
export function mount(el, name) {
  const root = h("div", { class: `tl ${name}`, tabindex: 0, "data-lm-suppress-shortcuts": "true" });
  el.append(root);
  return root;
}

/** A control with a caption. */
export const field = (caption, ...controls) => h("label", { class: "tl-field" }, h("span", {}, caption), controls);

/** A drop-down list of values or [value, caption] pairs. */
export function select(name, options, chosen, onchange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { name, onchange: (event) => onchange(pairs[event.target.selectedIndex][0]) },
    pairs.map(([value, caption]) => h("option", { value: String(value), selected: value === chosen }, String(caption))),
  );
}

/** Call `draw` now and whenever a trait changes. Returns the function that stops it. */
export function watch(model, trait, draw) {
  const listener = () => draw(model.get(trait));
  model.on(`change:${trait}`, listener);
  listener();
  return () => model.off(`change:${trait}`, listener);
}

/** Call the widget's Python method `answer_NAME`. An error there rejects the promise with its message. */
export function ask(model, name, args = {}) {
  const id = Math.random().toString(36).slice(2);
  return new Promise((resolve, reject) => {
    const listener = (message) => {
      if (message?.reply !== id) return;
      model.off("msg:custom", listener);
      if ("error" in message) reject(new Error(message.error));
      else resolve(message.result);
    };
    model.on("msg:custom", listener);
    model.send({ ask: name, id, arguments: args });
  });
}
