// show_layout. Python sends the picture and each drawn element's offsets; hover only looks them up.
import { ask, field, h, mount, select, watch } from "./dom.js";
import { display, mark, numberBox, put, stage } from "./scene.js";

const OVERLAYS = [
  ["none", "nothing"],
  ["window", "one pooling window"],
  ["threads_width", "32 threads along the width"],
  ["threads_channels", "32 threads across the channels"],
];

const table = (heads, rows) =>
  h(
    "table",
    { class: "tl-table" },
    h("tr", {}, heads.map((head) => h("th", {}, head))),
    rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))),
  );

function timingsTable(rows) {
  const slowest = Math.max(...rows.map((row) => row.time_us));
  const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en");
  const cells = (row) => [
    row.work,
    figure(row.time_us),
    figure(row.spread_us),
    figure(row.gb_per_s),
    h("div", { class: "tl-bar", style: `width: ${(180 * row.time_us) / slowest}px` }),
  ];
  return table([`On ${rows[0].device}`, "time, µs", "spread, µs", "GB/s", ""], rows.map(cells));
}

/** The measure button with its choice of device, and the place for its result. */
function measuring(model) {
  const devices = select("device", [model.get("device")], null, () => {});
  const result = h("div", { class: "tl-timings" });
  devices.onchange = () => put(model, "device", devices.value);
  // Opening devices takes a moment, so it waits until someone reaches for them.
  let listed = null;
  const list = () =>
    (listed ??= ask(model, "devices").then((names) =>
      devices.append(...names.filter((name) => name !== devices.value).map((name) => h("option", {}, name))),
    ));
  async function onclick() {
    button.disabled = true;
    result.replaceChildren("Compiling and measuring…");
    const failure = (error) => h("div", { class: "tl-error", role: "alert" }, error.message);
    result.replaceChildren(await ask(model, "measure", { device: devices.value }).then(timingsTable, failure));
    button.disabled = false;
  }
  const button = h("button", { class: "tl-primary", onclick }, "Measure");
  const about = h("span", { class: "tl-muted" }, "Times the pool in each layout, and the conversion.");
  return [h("div", { class: "tl-row", onpointerenter: list, onfocusin: list }, button, field("on", devices), about), result];
}

function render({ model, el }) {
  const root = mount(el, "tl-layout");
  const set = (name) => (value) => put(model, "settings", { ...model.get("settings"), [name]: value });
  const text = (name, placeholder, size) =>
    h("input", { name, placeholder, size, spellcheck: "false", oninput: (event) => set(name)(event.target.value) });
  const controls = {
    overlay: select("overlay", OVERLAYS, null, set("overlay")),
    line_bytes: select("line_bytes", [32, 64, 128].map((n) => [n, `${n} B`]), null, set("line_bytes")),
    index: text("index", ":, 1:3, ::2", 14),
    transpose: text("transpose", "0, 1, 3, 2", 9),
  };
  const position = [..."nchw"].map((name, axis) =>
    numberBox(name, 0, null, (i) => set("at")(model.get("frame").at.with(axis, i))),
  );
  let picture = null;

  function highlight(key) {
    const { elements, marks } = model.get("frame");
    if (!(key in elements)) return;
    mark(picture, [[key, "focus"]], marks);
    story.textContent = elements[key][0];
  }

  function draw(frame) {
    picture = stage(frame.svg);
    board.replaceChildren(picture);
    caption.textContent = `${frame.caption} Hover a cell to find it everywhere; click it to move there.`;
    position.forEach((box, axis) => (display(box, frame.at[axis]), (box.max = frame.shape[axis] - 1)));
    highlight(frame.chosen);
  }

  const board = h("div", {
    onpointermove: (event) => highlight(event.target.dataset.key),
    onpointerleave: () => highlight(model.get("frame").chosen),
    onclick: (event) => {
      const index = model.get("frame").elements[event.target.dataset.key]?.[1];
      if (index) set("at")(index);
    },
  });
  const story = h("output", { class: "tl-story tl-mono" });
  const caption = h("div", { class: "tl-muted" });
  const problem = h("div", { class: "tl-error", role: "alert" });
  const panel = h(
    "div",
    { class: "tl-panel tl-row" },
    [field("outline", controls.overlay), h("span", { class: "tl-field" }, h("span", {}, "at n, c, h, w"), position)],
    [field("slice", controls.index), field("transpose", controls.transpose), field("cache line", controls.line_bytes)],
  );
  root.append(panel, problem, story, board, caption, ...measuring(model));

  const stops = [
    watch(model, "frame", draw),
    watch(model, "settings", (settings) => Object.entries(controls).forEach(([name, c]) => display(c, settings[name]))),
    watch(model, "problem", (message) => {
      problem.textContent = message;
      board.classList.toggle("tl-stale", Boolean(message));
    }),
  ];
  return () => stops.forEach((stop) => stop());
}

export default { render };
