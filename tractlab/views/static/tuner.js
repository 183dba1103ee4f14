// tl.tuner. Python measures and draws; the controls here never wait for it.
import { ask, field, h, mount, select, watch } from "./dom.js";
import { display, numberBox, put, stage } from "./scene.js";

const AXES = ["x", "y", "z"];

const dialOf = (knobs, name) => (AXES.includes(name) ? knobs.threadgroup[AXES.indexOf(name)] : knobs[name]);

/** Replace what is in `node` only when `key` has changed, so that a control in use stays in place. */
function rebuild(node, key, make) {
  const text = JSON.stringify(key);
  if (node.key !== text) node.replaceChildren(...[make()].flat());
  node.key = text;
}

/** A slider over a list of values, with a box for any other number. */
function dial(name, caption, turn) {
  let values = [];
  const slider = h("input", { type: "range", min: 0, "aria-label": caption, oninput: () => turn(values[slider.value]) });
  const box = numberBox(name, 0, null, turn);
  const node = h("label", { class: "tl-dial" }, h("span", { class: "tl-muted" }, caption), slider, box);
  node.show = (options, value) => {
    if (!slider.matches(":active")) {
      values = [...new Set([...options, value])].sort((a, b) => a - b);
      Object.assign(slider, { max: values.length - 1, value: values.indexOf(value), disabled: values.length < 2 });
    }
    slider.setAttribute("aria-valuetext", value);
    display(box, value);
  };
  return node;
}

function render({ model, el }) {
  const root = mount(el, "tl-tuner");
  const frame = () => model.get("frame");
  const tell = (name, args) =>
    ask(model, name, args).then(
      () => (refusal.textContent = ""),
      (error) => (refusal.textContent = error.message),
    );

  /** What has been asked for, over what Python last completed. It runs ahead of the frame during a drag. */
  function knobs() {
    const asked = model.get("knobs");
    return (asked.strategy ?? frame().knobs.strategy) === frame().knobs.strategy ? { ...frame().knobs, ...asked } : frame().knobs;
  }

  function turn(name, value) {
    const now = knobs();
    const change = AXES.includes(name) ? { threadgroup: [0, 1, 2].map((i) => (AXES[i] === name ? value : dialOf(now, AXES[i]))) } : { [name]: value };
    put(model, "knobs", { ...now, ...change });
  }

  function drawSubject(subject) {
    const set = (name) => (value) => tell("configure", { [name]: value });
    const devices = select("device", [subject.device], subject.device, () => {});
    devices.onchange = () => set("device")(devices.value);
    // Opening devices takes a moment, so it waits until someone reaches for them.
    let listed = null;
    settings.onpointerenter = devices.onfocus = () =>
      (listed ??= ask(model, "devices").then((names) =>
        devices.append(...names.filter((name) => name !== subject.device).map((name) => h("option", {}, name))),
      ));
    let sent = subject.shape;
    const onchange = ({ target }) => target.value !== sent && set("shape")((sent = target.value));
    // JupyterLab takes Enter for itself, so that alone brings no change event.
    const onkeydown = (event) => event.key === "Enter" && onchange(event);
    settings.replaceChildren(
      field("device", devices),
      field("shape", h("input", { name: "shape", value: subject.shape, size: 16, spellcheck: "false", onchange, onkeydown })),
      field("layout", select("layout", subject.layouts, subject.layout, set("layout"))),
      field("type", select("dtype", subject.dtypes, subject.dtype, set("dtype"))),
    );
    const about = [subject.name, subject.hardware, ...subject.edited.map((name) => `${name} edited`)];
    title.replaceChildren(h("div", { class: "tl-title" }, subject.work), h("div", { class: "tl-muted" }, about.filter(Boolean).join(" · ")));
  }

  function drawDials() {
    const { dials, strategies } = frame();
    const now = knobs();
    const numeric = dials.filter(([, , values]) => typeof values[0] === "number");
    rebuild(strategy, [strategies, now.strategy], () => [
      h("span", { class: "tl-muted" }, "strategy"),
      select("strategy", strategies, now.strategy, (value) => put(model, "knobs", { strategy: value })),
    ]);
    rebuild(sliders, numeric.map(([name]) => name), () => numeric.map(([name, caption]) => dial(name, caption, (value) => turn(name, value))));
    numeric.forEach(([name, , values], i) => sliders.children[i].show(values, dialOf(now, name)));
  }

  function draw(shown) {
    drawDials();
    for (const [name, node] of Object.entries(pictures)) rebuild(node, shown[name], () => stage(shown[name]));
    const options = shown.dials.map(([name, caption]) => [name, caption]);
    const pick = (i) => (name) => put(model, "axes", shown.axes.map((old, j) => (i === j ? name : old === name ? shown.axes[i] : old)));
    rebuild(axes, [options, shown.axes], () => shown.axes.map((name, i) => field(["across", "down"][i], select(["across", "down"][i], options, name, pick(i)))));
    [time.textContent, remark.textContent] = shown.reading;
    problem.textContent = shown.problem;
    news.textContent = shown.news;
    const sweeping = shown.progress !== null;
    Object.assign(progress, { hidden: !sweeping, value: shown.progress ?? 0 });
    [sweep.disabled, stop.disabled, keep.disabled] = [sweeping, !sweeping, !shown.keepable || shown.kept];
    keep.textContent = shown.kept ? "Kept" : "Keep";
    drawSource();
  }

  function drawSource() {
    if (!details.open) return;
    rebuild(source, [model.get("subject"), frame().knobs], () => {
      const code = h("code");
      ask(model, "source").then((text) => (code.textContent = text), (error) => (code.textContent = error.message));
      return code;
    });
  }

  const cell = (event) => frame().cells[event.target.dataset.key];
  const HINT = "A cell shows its fastest setting. Click one to go there.";
  const [title, sliders, problem, refusal] = [h("div"), h("div", { class: "tl-dials" }), ...[0, 1].map(() => h("div", { class: "tl-error", role: "alert" }))];
  const [settings, strategy, axes] = [h("div", { class: "tl-panel tl-row" }), h("label", { class: "tl-dial" }), h("div", { class: "tl-row" })];
  const [time, remark, news] = [h("output", { class: "tl-time" }), h("span", { class: "tl-muted" }), h("span", { class: "tl-muted tl-news" })];
  const hint = h("div", { class: "tl-muted tl-hint" }, HINT);
  const pictures = {
    bars: h("div"),
    cover: h("div", { class: "tl-cover" }),
    // The map is redrawn during a sweep, perhaps between press and release, so the press is the click.
    map: h("div", {
      class: "tl-map",
      onpointerdown: (event) => cell(event) && put(model, "knobs", cell(event)[0]),
      onpointermove: (event) => (hint.textContent = cell(event)?.[1] ?? HINT),
      onpointerleave: () => (hint.textContent = HINT),
    }),
  };
  const button = (name, look) => h("button", { class: look, onclick: () => tell(name.toLowerCase()) }, name);
  const [sweep, stop, keep] = [button("Sweep", "tl-primary"), button("Stop"), button("Keep")];
  const progress = h("progress", { max: 1 });
  const source = h("pre", { class: "tl-panel" });
  const details = h("details", { ontoggle: drawSource }, h("summary", {}, "Source as compiled"), source);
  root.append(
    title,
    settings,
    refusal,
    h(
      "div",
      { class: "tl-halves" },
      h("div", { class: "tl-dials" }, strategy, sliders),
      h("div", {}, h("div", { class: "tl-reading" }, time, remark), pictures.bars),
    ),
    problem,
    h("div", { class: "tl-row tl-actions" }, sweep, stop, keep, progress, news, axes),
    h("div", { class: "tl-halves" }, pictures.cover, h("div", {}, pictures.map, hint)),
    details,
  );

  const stops = [watch(model, "subject", drawSubject), watch(model, "frame", draw), watch(model, "knobs", drawDials)];
  return () => stops.forEach((each) => each());
}

export default { render };
