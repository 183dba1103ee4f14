// The controls of show_pool. They edit the `settings` trait; Python answers with a new `frame`.
import { field, h, select } from "./dom.js";
import { display, numberBox, put } from "./scene.js";

const KINDS = [["max", "max"], ["avg", "average"], ["sum", "sum"], ["lp", "Lp"]];
const PADDINGS = [["valid", "none (valid)"], "explicit", "same_upper", "same_lower"];
const COLUMNS = { kernel: "kernel", stride: "stride", dilation: "dilation", before: "pad before", after: "pad after" };

/** Returns the controls' element, and the function that brings them up to date. */
export function controls(model) {
  let edited = 0;
  const { shape, panels } = model.get("frame");
  const change = (edit) => {
    const settings = structuredClone(model.get("settings"));
    edit(settings.pools[edited], settings);
    put(model, "settings", settings);
  };
  const resolved = (name) => model.get("frame").panels[edited]?.axes.map((axis) => axis[name]);

  // Editing a pad starts from the pads in force, whichever mode made them.
  function makeExplicit(pool) {
    if (pool.padding === "explicit") return;
    Object.assign(pool, { padding: "explicit", before: resolved("before"), after: resolved("after") });
  }
  const isPad = (name) => name === "before" || name === "after";
  const boxes = panels[0].axes.map((axis, i) =>
    Object.keys(COLUMNS).map((name) =>
      numberBox(`${name} ${axis.name}`, isPad(name) ? 0 : 1, null, (value) =>
        change((pool) => {
          if (isPad(name)) makeExplicit(pool);
          pool[name][i] = value;
        }),
      ),
    ),
  );
  const check = (name) =>
    h("input", { type: "checkbox", name, onchange: (event) => change((pool) => (pool[name] = event.target.checked)) });
  const own = {
    kind: select("kind", KINDS, null, (kind) => change((pool) => (pool.kind = kind))),
    padding: select("padding", PADDINGS, null, (mode) =>
      change((pool) => (mode === "explicit" ? makeExplicit(pool) : (pool.padding = mode))),
    ),
    p: numberBox("p", 0, null, (p) => change((pool) => (pool.p = p)), "any"),
    ceil_mode: check("ceil_mode"),
    count_include_pad: check("count_include_pad"),
  };
  const set = (name) => (value) => change((_, settings) => (settings[name] = value));
  const shared = {
    mode: select("mode", ["values", "coverage", ["regions", "interior and border"]], null, set("mode")),
    batch: numberBox("batch", 0, shape[0] - 1, set("batch")),
    channel: numberBox("channel", 0, shape[1] - 1, set("channel")),
  };

  function toggleSecond(pool, { pools }) {
    if (pools.length > 1) pools.pop();
    else pools.push({ ...structuredClone(pool), padding: pool.padding === "same_upper" ? "same_lower" : "same_upper" });
    edited = pools.length - 1;
  }
  const compare = h("button", { onclick: () => change(toggleSecond) }, "Compare");
  const sides = ["A", "B"].map((side, i) => h("button", { onclick: () => ((edited = i), update()) }, `Edit ${side}`));
  const fields = {
    p: field("p", own.p),
    count_include_pad: h("label", { class: "tl-field" }, own.count_include_pad, "count_include_pad"),
  };

  function update() {
    const settings = model.get("settings");
    edited = Math.min(edited, settings.pools.length - 1);
    const pool = settings.pools[edited];
    for (const [name, control] of Object.entries(own)) display(control, pool[name]);
    for (const [name, control] of Object.entries(shared)) display(control, settings[name]);
    Object.keys(COLUMNS).forEach((name, column) => {
      const values = (isPad(name) && pool.padding !== "explicit" && resolved(name)) || pool[name];
      boxes.forEach((row, i) => display(row[column], values[i]));
    });
    fields.p.hidden = pool.kind !== "lp";
    fields.count_include_pad.hidden = pool.kind !== "avg";
    own.ceil_mode.disabled = pool.padding.startsWith("same");
    compare.setAttribute("aria-pressed", settings.pools.length > 1);
    sides.forEach((button, i) => {
      button.hidden = settings.pools.length === 1;
      button.setAttribute("aria-pressed", i === edited);
    });
  }

  const grid = h(
    "div",
    { class: "tl-axes" },
    ["", ...Object.values(COLUMNS)].map((caption) => h("span", { class: "tl-muted" }, caption)),
    boxes.map((row, i) => [h("b", {}, panels[0].axes[i].name), row]),
  );
  const ceil = h("label", { class: "tl-field" }, own.ceil_mode, "ceil_mode");
  const options = h(
    "div",
    { class: "tl-row tl-options" },
    [field("pool", own.kind), fields.p, field("padding", own.padding), ceil, fields.count_include_pad],
  );
  const pickers = ["batch", "channel"].map((name, axis) => shape[axis] > 1 && field(name, shared[name]));
  return {
    panel: h("div", { class: "tl-panel tl-row" }, grid, options),
    tools: [field("show", shared.mode), pickers, h("span", { class: "tl-field" }, compare, sides)],
    update,
  };
}
