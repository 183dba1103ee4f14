// The explorer: a toolbar, the graph, a panel and a timeline, linked by the selection.
import { tint } from "./color.js";
import { ask, field, h, mount, select, watch } from "./dom.js";
import { inspector, overview, timeline } from "./explore_panel.js";
import { later } from "./explore_tensor.js";
import { graphView } from "./graph.js";
import { strength } from "./graph_draw.js";

const LISTED_MATCHES = 8;

/** A search box over names, ops and tensors. Enter walks the matches. */
function searchBox(app, graph) {
  const list = h("div", { class: "tl-matches", hidden: true });
  const count = h("span", { class: "tl-muted tl-count" });
  let [found, at] = [[], -1];
  const go = (index) => {
    at = (index + found.length) % found.length;
    count.textContent = `${at + 1} of ${found.length}`;
    list.hidden = true;
    app.choose(app.scene.names[found[at]]);
  };
  function find(open = true) {
    const { names, titles, members, writes, notes } = app.scene;
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (i) => [names[i], titles[i], notes[i], ...members[i], ...writes[i]].join(" ").toLowerCase();
    found = words.length ? [...names.keys()].filter((i) => words.every((word) => text(i).includes(word))) : [];
    found.sort((a, b) => (names[b] === input.value) - (names[a] === input.value));
    at = -1;
    count.textContent = words.length ? `${found.length} found` : "";
    const row = (box, index) => h("button", { onpointerdown: () => go(index) }, h("b", {}, titles[box]), ` ${names[box]}`);
    list.replaceChildren(...found.slice(0, LISTED_MATCHES).map(row));
    list.hidden = !open || !found.length;
    graph.update({ matches: new Set(found) });
  }
  const input = h("input", {
    type: "search",
    placeholder: "Search nodes and tensors",
    "aria-label": "Search",
    oninput: () => find(),
    onblur: () => (list.hidden = true),
    onkeydown: (event) => event.key === "Enter" && found.length && go(event.shiftKey ? Math.max(at, 0) - 1 : at + 1),
  });
  app.search = (text = input.value) => {
    input.value = text;
    find(false);
  };
  return h("div", { class: "tl-search" }, input, count, list);
}

const legendOf = (paint) => [
  h("b", {}, paint.title),
  paint.legend.map(([label, hue, share]) =>
    h("span", {}, h("i", { style: `background:${tint(hue, share)};border-color:${tint(hue, Math.min(1, share + 0.45))}` }), label),
  ),
];

function render({ model, el }) {
  const about = model.get("opening");
  const root = mount(el, "tl-explore");
  const problem = h("div", { class: "tl-error", role: "alert" });
  const [panel, legend, strip, bar] = ["tl-side", "tl-legend", "tl-timeline", "tl-row"].map((name) => h("div", { class: name }));
  const put = (holder, content) => holder.replaceChildren(...h("div", {}, content).childNodes);
  const set = (trait, value) => {
    model.set(trait, value);
    model.save_changes();
  };
  let [waiting, drawing, timed, planned] = [0, 0, !about.live && about.runnable, null];
  const app = {
    live: about.live,
    devices: [],
    scene: about.scene,
    summary: null,
    fail: (error) => (problem.textContent = error.message),
    request(name, args) {
      root.setAttribute("aria-busy", ++waiting > 0);
      return ask(model, name, args).finally(() => root.setAttribute("aria-busy", --waiting > 0));
    },
    choose(name) {
      set("selection", name);
      mark(true);
    },
  };
  let clicked = null;
  const graph = graphView((box) => set("selection", (clicked = app.scene.names[box] ?? "")));
  const search = searchBox(app, graph);

  function mark(insist) {
    const name = model.get("selection");
    const { names, members } = app.scene;
    graph.select(names.includes(name) ? names.indexOf(name) : members.findIndex((list) => list.includes(name)), insist);
    for (const block of strip.querySelectorAll("rect")) block.classList.toggle("tl-chosen", block.dataset.name === name);
  }

  function paintTimeline() {
    const { names, members } = app.scene;
    const boxes = new Map([...members.flatMap((list, box) => list.map((name) => [name, box])), ...names.map((name, box) => [name, box])]);
    for (const block of strip.querySelectorAll("rect")) {
      const box = boxes.get(block.dataset.name);
      block.style.setProperty("--fill", box === undefined ? tint("muted", 0.5) : tint(app.paint.colors[box], strength(app.paint, box)));
    }
  }

  function measure() {
    timed = true;
    const summary = (app.summary = app.request("summary"));
    summary.then((result) => {
      if (summary !== app.summary) return;
      put(strip, timeline(app, result.timeline));
      paintTimeline();
      mark(false);
    }, app.fail);
  }

  function describe() {
    const name = model.get("selection");
    const draw = (node) => {
      if (node.timed && !timed) measure();
      return inspector(app, node);
    };
    put(panel, name ? later(app.request("details", { name }), draw, "") : overview(app, about));
  }

  function show(scene, paint) {
    const blocked = new Set(about.blocked.map(([name]) => scene.names.indexOf(name)));
    const changed = scene !== app.scene;
    Object.assign(app, { scene, paint });
    paintTimeline();
    graph.update({ scene, paint, blocked });
    put(legend, legendOf(paint));
    if (changed) app.search();
    mark(false);
  }

  async function redraw() {
    const [showing, color, turn] = [model.get("showing"), model.get("color"), ++drawing];
    problem.textContent = "";
    toolbar();
    try {
      if (showing === "plan") planned ??= app.request("scene", { showing });
      const plain = showing === "file" && color === "op";
      const [scene, paint] = await Promise.all([showing === "plan" ? planned : about.scene, plain ? about.paint : app.request("paint", { showing, color })]);
      if (turn !== drawing) return;
      show(scene, paint);
      if (color !== "time" || timed) return;
      measure();
      describe();
    } catch (error) {
      planned = null;
      if (turn === drawing) app.fail(error);
    }
  }

  function toolbar() {
    const focused = bar.contains(document.activeElement) && document.activeElement.name;
    const chooser = (caption, trait, options) => field(caption, select(trait, options, model.get(trait), (value) => set(trait, value)));
    const tab = (value, text, title) =>
      h("button", { name: value, title, "aria-pressed": String(model.get("showing") === value), disabled: !about.runnable, onclick: () => set("showing", value) }, text);
    const profile = () => (model.get("color") === "time" ? app.request("again").catch(app.fail) : set("color", "time"));
    const settings = [
      chooser("Device", "device", [...new Set(["auto", ...app.devices, model.get("device")])]),
      chooser("Precision", "precision", [[null, "as stored"], "float32", "float16"]),
      h("button", { name: "profile", class: "tl-primary", title: "Time every step", onclick: profile }, "Profile"),
    ];
    put(bar, [
      h("span", { class: "tl-tabs" }, tab("file", "File", "The nodes as they are in the file"), tab("plan", "Plan", "The steps that really run")),
      chooser("Colour", "color", about.colors),
      about.live && about.runnable && settings,
    ]);
    if (focused) bar.querySelector(`[name="${focused}"]`)?.focus();
  }

  root.append(h("div", { class: "tl-top" }, bar, search), problem, h("div", { class: "tl-main" }, graph.stage, graph.minimap, panel), strip, legend);
  root.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    search.querySelector("input").select();
  });
  show(about.scene, about.paint);
  let ready = false;
  const stops = [
    ...["showing", "color"].map((trait) => watch(model, trait, () => ready && redraw())),
    watch(model, "selection", (name) => {
      if (!ready) return;
      mark(name !== clicked);
      describe();
      panel.scrollTop = 0;
    }),
    watch(model, "revision", () => {
      planned = null;
      redraw();
      if (timed) measure();
      describe();
    }),
  ];
  ready = true;
  if (about.live && about.runnable) {
    // Opening the GPU drivers takes a moment, so it waits until the graph is on the screen.
    graph.drawn.then(() => app.request("devices")).then((devices) => {
      app.devices = devices;
      toolbar();
    }, app.fail);
  }
  return () => [...stops, graph.close].forEach((stop) => stop());
}

export default { render };
