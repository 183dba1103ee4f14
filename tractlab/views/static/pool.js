// show_pool. Python sends the picture and, per axis, which taps belong to which output; hover only looks them up.
import { h, mount, watch } from "./dom.js";
import { controls } from "./pool_controls.js";
import { mark, parse, put, stage } from "./scene.js";

const STEP_MS = 550;
// The axis, counted from the last, and the direction.
const KEYS = {
  ArrowLeft: [1, -1], ArrowRight: [1, 1], ArrowUp: [2, -1], ArrowDown: [2, 1], PageUp: [3, -1], PageDown: [3, 1],
};

const product = (lists) => lists.reduce((all, list) => all.flatMap((head) => list.map((x) => [...head, x])), [[]]);

function marksOf(panel, key) {
  const [side, index] = parse(key);
  const linked = product(panel.axes.map((axis, i) => (side === "out" ? axis.taps : axis.feeds)[index[i]] ?? []));
  const marks = linked.map((cell) => [`${side === "out" ? "in" : "out"}:${cell}`, "tap"]);
  return [...marks, [panel.winners[key], "winner"], [key, "focus"]];
}

function callsTable(panel, label) {
  const row = ({ framework, code, reason }) =>
    h("tr", {}, h("th", {}, framework), h("td", {}, code ? h("code", {}, code) : `None: ${reason}.`));
  return [label && h("b", {}, label), h("table", { class: "tl-table" }, panel.calls.map(row))];
}

function render({ model, el }) {
  const root = mount(el, "tl-pool");
  const { panel, tools, update } = controls(model);
  let cursor = model.get("cursor");
  let hovered = null;
  let timer = null;
  let drawn = [];

  const panels = () => model.get("frame").panels;
  const outs = () => cursor.map((_, i) => Math.max(1, ...panels().map(({ axes }) => axes[i].out)));
  const cursorKey = ({ axes }) => `out:${cursor.map((o, i) => Math.min(o, axes[i].out - 1))}`;

  function highlight() {
    for (const { data, picture, story } of drawn) {
      const key = hovered ?? cursorKey(data);
      mark(picture, key in data.stories ? marksOf(data, key) : [], model.get("frame").marks);
      story.textContent = data.stories[key] ?? "";
    }
  }

  // Python redraws only when the cursor leaves the zoomed part.
  function moveTo(index) {
    cursor = index.map((o, i) => Math.max(0, Math.min(o, outs()[i] - 1)));
    hovered = null;
    highlight();
    put(model, "cursor", cursor);
  }

  function advance() {
    const next = [...cursor];
    for (let i = next.length - 1; i >= 0 && ++next[i] >= outs()[i]; i--) next[i] = 0;
    moveTo(next);
  }

  function togglePlay() {
    timer = timer ? clearInterval(timer) : setInterval(advance, STEP_MS);
    play.textContent = timer ? "Pause" : "Play";
  }

  function onclick(event, data) {
    const key = event.target.dataset.key ?? "";
    root.focus({ preventScroll: true });
    if (key.startsWith("out:")) moveTo(parse(key)[1]);
    if (!key.startsWith("overview:")) return;
    const box = event.target.getBoundingClientRect();
    const along = [(event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height];
    const share = (axis) => along[cursor.length - 1 - axis];
    moveTo(data.axes.map(({ out }, i) => (share(i) === undefined ? cursor[i] : Math.floor(out * share(i)))));
  }

  function onpointermove(event) {
    const key = event.target.dataset.key ?? "";
    // The gaps between cells keep the last cell, so that the marks do not flicker.
    if (key === hovered || !/^(in|out):/.test(key)) return;
    hovered = key;
    highlight();
  }

  function draw(frame) {
    const labels = frame.panels.length > 1 ? ["A", "B"] : [null];
    drawn = frame.panels.map((data) => ({ data, picture: stage(data.svg), story: h("output", { class: "tl-story" }) }));
    board.classList.toggle("tl-beside", labels.length > 1 && cursor.length === 2);
    board.replaceChildren(
      ...drawn.map(({ data, picture, story }, i) =>
        h(
          "section",
          { onpointermove, onclick: (event) => onclick(event, data) },
          h("div", { class: "tl-heading" }, labels[i] && h("b", {}, `${labels[i]} `), data.title),
          picture,
          story,
          h("div", {}, data.notes.join(" ")),
          h("div", { class: "tl-formulas tl-mono" }, data.formulas.map((line) => h("div", {}, line))),
        ),
      ),
    );
    calls.replaceChildren(h("div", {}, frame.panels.map((data, i) => callsTable(data, labels[i]))));
    depth.hidden = cursor.length < 3;
    const zoom = board.querySelector('[data-key^="overview"]') ? " Click an overview to move the zoom." : "";
    const madeUp = frame.made_up ? " The values are made up." : "";
    hint.textContent = `Hover any cell. Click an output, then walk with the arrow keys.${zoom}${madeUp}`;
    cursor = cursor.map((o, i) => Math.min(o, outs()[i] - 1));
    update();
    highlight();
  }

  function step(axis, by) {
    if (axis <= cursor.length) moveTo(cursor.with(-axis, cursor.at(-axis) + by));
  }

  root.addEventListener("keydown", (event) => {
    if (event.target.matches("input, select")) return;
    if (event.key in KEYS) step(...KEYS[event.key]);
    else if (event.key === " " && event.target === root) togglePlay();
    else return;
    event.preventDefault();
    event.stopPropagation();
  });

  const play = h("button", { class: "tl-primary tl-play", onclick: togglePlay }, "Play");
  const slice = (caption, by) => h("button", { onclick: () => step(3, by) }, caption);
  const depth = h("span", { class: "tl-field" }, slice("Previous slice", -1), slice("Next slice", 1));
  const problem = h("div", { class: "tl-error", role: "alert" });
  const board = h("div", { class: "tl-board", onpointerleave: () => ((hovered = null), highlight()) });
  const [hint, calls] = [h("div", { class: "tl-muted" }), h("div")];
  const details = h("details", {}, h("summary", {}, "The same pool in ONNX, PyTorch and Keras"), calls);
  root.append(panel, h("div", { class: "tl-row" }, play, depth, tools), problem, board, details, hint);

  const stops = [
    watch(model, "frame", draw),
    watch(model, "settings", update),
    watch(model, "cursor", (index) => ((cursor = index), highlight())),
    watch(model, "problem", (text) => {
      problem.textContent = text && `That setting cannot work: ${text}. The picture shows the last one that did.`;
      board.classList.toggle("tl-stale", Boolean(text));
    }),
  ];
  return () => [() => clearInterval(timer), ...stops].forEach((stop) => stop());
}

export default { render };
