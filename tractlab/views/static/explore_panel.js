// What stands beside and under the graph: the model's overview, one node's details, and the timeline.
import { tint } from "./color.js";
import { field, h, s, select } from "./dom.js";
import { facts, later, tensorCard } from "./explore_tensor.js";

const section = (title, ...content) => h("section", {}, h("h4", {}, title), content);
// Names differ at their ends.
const tail = (name, most = 24) => (name.length > most ? `…${name.slice(1 - most)}` : name);
const link = (app, name) => h("button", { class: "tl-link", title: name, onclick: () => app.choose(name) }, tail(name, 18));

/** Rows of [label, value, share, colour, name to select], each over a bar as long as its share. */
function bars(app, rows) {
  const most = Math.max(...rows.map((row) => row[2]));
  return rows.map(([label, value, share, hue, name]) => {
    const end = `${(100 * share) / most}%`;
    const style = `background: linear-gradient(to right, ${tint(hue, 0.3)} ${end}, transparent ${end}) border-box`;
    const onclick = () => (name ? app.choose(name) : app.search(label));
    return h("button", { class: "tl-bar", style, title: label, onclick }, h("span", {}, tail(label)), h("b", {}, value));
  });
}

export function overview(app, about) {
  const timings = (summary) => [
    section("Run", facts(summary.facts), h("p", { class: "tl-muted" }, summary.note)),
    section("Time by op", bars(app, summary.ops)),
    section("Slowest", bars(app, summary.slowest)),
  ];
  const blocked = ([name, reason]) => h("p", { class: "tl-error" }, link(app, name), `: ${reason}`);
  return [
    h("h3", {}, about.title),
    about.ends.map(([name, type]) => h("p", {}, h("span", { class: "tl-muted" }, name), h("br"), type)),
    facts(about.facts),
    about.blocked.length > 0 && section("Cannot run", about.blocked.slice(0, 20).map(blocked)),
    app.summary ? later(app.summary, timings, "Compiling and timing…") : section("Nodes by op", bars(app, about.ops)),
  ];
}

function placement(app, name, run) {
  const choices = [["", "as the model"], ...app.devices];
  const chooser = select("place", choices, run.placed ?? "", (device) => app.request("place", { name, device }).catch(app.fail));
  return [
    facts(run.facts),
    run.reason && h("p", { class: "tl-note" }, run.reason),
    run.members.length > 0 && facts([["runs with", run.members.map((member) => link(app, member))]]),
    app.live && run.movable && field("Run on", chooser),
  ];
}

function tensorRow(app, tensor, open) {
  const heading = [h("span", { title: tensor.name }, tail(tensor.name)), h("span", { class: "tl-muted" }, tensor.type)];
  const row = h("details", { class: "tl-tensor", open }, h("summary", {}, heading));
  const fill = () => {
    if (!row.open || row.children.length > 1) return;
    row.append(h("div", {}, tensor.source && h("p", {}, "from ", link(app, tensor.source)), tensor.readable && tensorCard(app.request, tensor.name)));
  };
  row.addEventListener("toggle", fill);
  fill();
  return row;
}

export function inspector(app, node) {
  const tensors = (title, list, open = false) =>
    list.length > 0 && section(title, list.map((tensor, i) => tensorRow(app, tensor, open && i === 0)));
  const open = (view, text) => h("button", { onclick: () => app.request("open", { name: node.name, view }).catch(app.fail) }, text);
  const body = (attribute) => h("button", { onclick: () => app.request("body", { name: node.name, attribute }).catch(app.fail) }, attribute);
  return [
    h("div", { class: "tl-ends" }, h("h3", {}, node.title), h("button", { class: "tl-link", title: "Back to the model (Esc)", onclick: () => app.choose("") }, "✕")),
    h("p", { class: "tl-mono tl-name" }, node.name),
    node.blocked && h("p", { class: "tl-error" }, `Cannot run: ${node.blocked}`),
    app.live && node.pool && h("div", { class: "tl-row tl-opens" }, open("window", "Window"), open("layout", "Layout"), open("tuner", "Tuner")),
    app.live && h("div", { class: "tl-row tl-opens" }, node.bodies.map(body)),
    node.timed && section("Run", later(app.request("timing", { name: node.name }), (run) => placement(app, node.name, run), "Compiling and timing…")),
    node.attributes.length > 0 && section("Attributes", facts(node.attributes)),
    tensors("Outputs", node.outputs, true),
    tensors("Inputs", node.inputs),
    tensors("Weights", node.weights),
  ];
}

/** The steps side by side, each as wide as its time. The explorer colours them like their boxes. */
export function timeline(app, steps) {
  let start = 0;
  const block = ([label, value, share, , name]) => {
    const shape = { x: 1000 * start, width: 1000 * share, height: 1, "data-name": name };
    start += share;
    return s("rect", { ...shape, onclick: () => app.choose(name) }, s("title", {}, `${label}: ${value}`));
  };
  return s("svg", { viewBox: "0 0 1000 1", preserveAspectRatio: "none", role: "img", "aria-label": "Timeline" }, steps.map(block));
}
