// A scene on a canvas, with pan, zoom, a minimap, and selection by pointer or arrow keys.
import { h } from "./dom.js";
import { drawMap, drawScene, mapScale, readTheme } from "./graph_draw.js";

const MOST_ZOOM = 2.5;
const READABLE_ZOOM = 0.9;
const CLICK_SLACK = 4;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** `onselect` gets the number of a box, or -1. */
export function graphView(onselect) {
  const canvas = h("canvas", { class: "tl-graph-canvas", tabindex: 0, "aria-label": "Graph. Arrow keys walk the nodes." });
  const strip = h("canvas");
  const lens = h("div", { class: "tl-graph-lens" });
  const minimap = h("div", { class: "tl-graph-map" }, strip, lens);
  const button = (text, title, onclick) => h("button", { title, "aria-label": title, onclick }, text);
  const tools = h(
    "div",
    { class: "tl-graph-tools" },
    button("+", "Zoom in (+, or ctrl and the wheel)", () => zoomBy(1.3)),
    button("−", "Zoom out (-)", () => zoomBy(1 / 1.3)),
    button("Fit", "Show everything (f)", () => fit()),
  );
  const stage = h("div", { class: "tl-graph-stage" }, canvas, tools);
  const context = canvas.getContext("2d", { alpha: false });
  const camera = { x: 0, y: 0, zoom: 1 };
  const state = { camera, selected: -1, hovered: -1, matches: new Set(), blocked: new Set() };
  let [width, height, frame, stale, placed] = [0, 0, 0, true, false];
  let announce;
  const drawn = new Promise((resolve) => (announce = resolve));

  function render() {
    frame = 0;
    if (!state.scene || !width) return;
    if (!placed) home();
    const [sceneWidth, sceneHeight] = state.scene.size;
    const [spanX, spanY] = [width / camera.zoom, height / camera.zoom];
    camera.x = clamp(camera.x, -spanX * 0.8, sceneWidth - spanX * 0.2);
    camera.y = clamp(camera.y, -spanY * 0.8, sceneHeight - spanY * 0.2);
    state.theme ??= readTheme(canvas);
    drawScene(context, state, width, height);
    if (stale) drawMap(strip, state);
    stale = false;
    const ky = mapScale(state.scene, minimap.clientWidth, height)[1];
    Object.assign(lens.style, { top: `${camera.y * ky}px`, height: `${Math.max(4, spanY * ky)}px` });
    canvas.dataset.drawn = state.scene.names.length;
    announce();
  }

  function redraw(everything = false) {
    stale ||= everything;
    frame ||= requestAnimationFrame(render);
  }

  function centre(x, y) {
    Object.assign(camera, { x: x - width / 2 / camera.zoom, y: y - height / 2 / camera.zoom });
    redraw();
  }

  /** The first view: readable, and at the selection, the first node that cannot run, or the top. */
  function home() {
    const { scene } = state;
    placed = true;
    camera.zoom = clamp(width / scene.size[0], READABLE_ZOOM, 1);
    const focus = state.selected >= 0 ? state.selected : ([...state.blocked][0] ?? -1);
    if (focus >= 0) bringIn(focus, scene.y[focus]);
    else if (scene.x.length) bringIn(0, Math.max(scene.y[0], height / 2 / camera.zoom));
  }

  /** Look at a height, with the boxes there in the middle as far as that leaves this one in sight. */
  function bringIn(box, y) {
    const { scene } = state;
    const [reachX, reachY] = [width / 2 / camera.zoom, height / 2 / camera.zoom];
    const near = scene.x.filter((_, i) => Math.abs(scene.y[i] - y) <= reachY).sort((a, b) => a - b);
    const slack = Math.max(0, reachX - scene.box[0] * 0.65);
    centre(clamp((near[0] + near.at(-1)) / 2, scene.x[box] - slack, scene.x[box] + slack), y);
  }

  const leastZoom = () => Math.min(1, width / state.scene.size[0], height / state.scene.size[1]);

  function fit() {
    camera.zoom = leastZoom();
    centre(state.scene.size[0] / 2, state.scene.size[1] / 2);
  }

  function zoomBy(factor, x = width / 2, y = height / 2) {
    const zoom = clamp(camera.zoom * factor, Math.min(0.3, leastZoom()), MOST_ZOOM);
    camera.x += x / camera.zoom - x / zoom;
    camera.y += y / camera.zoom - y / zoom;
    camera.zoom = zoom;
    redraw();
  }

  function panBy(dx, dy) {
    camera.x += dx / camera.zoom;
    camera.y += dy / camera.zoom;
    redraw();
  }

  function boxAt({ offsetX, offsetY }) {
    const { scene } = state;
    const [x, y] = [camera.x + offsetX / camera.zoom, camera.y + offsetY / camera.zoom];
    return scene.x.findIndex((_, i) => Math.abs(scene.x[i] - x) <= scene.box[0] / 2 && Math.abs(scene.y[i] - y) <= scene.box[1] / 2);
  }

  /** The box that an arrow key leads to: along a link up or down, or along the row. */
  function neighbour(key) {
    const { scene, selected } = state;
    if (selected < 0) return 0;
    const edges = [...scene.links, ...scene.stubs];
    const side = key === "ArrowLeft" ? -1 : 1;
    const candidates = {
      ArrowDown: () => edges.filter(([source]) => source === selected).map(([, target]) => target),
      ArrowUp: () => edges.filter(([, target]) => target === selected).map(([source]) => source),
    }[key]?.() ?? [...scene.x.keys()].filter((i) => scene.y[i] === scene.y[selected] && (scene.x[i] - scene.x[selected]) * side > 0);
    const distance = (i) => Math.hypot(scene.x[i] - scene.x[selected], scene.y[i] - scene.y[selected]);
    return candidates.sort((a, b) => distance(a) - distance(b))[0] ?? selected;
  }

  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    drag = { x: event.clientX, y: event.clientY, travelled: 0 };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (drag) {
      const [dx, dy] = [drag.x - event.clientX, drag.y - event.clientY];
      drag = { x: event.clientX, y: event.clientY, travelled: drag.travelled + Math.hypot(dx, dy) };
      return panBy(dx, dy);
    }
    const box = boxAt(event);
    if (box === state.hovered) return;
    state.hovered = box;
    canvas.title = state.scene.names[box] ?? "";
    canvas.style.cursor = box < 0 ? "" : "pointer";
    redraw();
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag?.travelled < CLICK_SLACK) onselect(boxAt(event));
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("dblclick", (event) => zoomBy(camera.zoom < READABLE_ZOOM ? 1 / camera.zoom : 1.5, event.offsetX, event.offsetY));
  canvas.addEventListener(
    "wheel",
    (event) => {
      const zooming = event.ctrlKey || event.metaKey;
      // Until the graph is clicked, the wheel belongs to the notebook.
      if (!zooming && !canvas.matches(":focus")) return;
      event.preventDefault();
      const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 20 : 1));
      if (zooming) zoomBy(Math.exp(-clamp(dy, -25, 25) / 100), event.offsetX, event.offsetY);
      else panBy(dx, dy);
    },
    { passive: false },
  );
  canvas.addEventListener("keydown", (event) => {
    const keys = { "+": () => zoomBy(1.3), "=": () => zoomBy(1.3), "-": () => zoomBy(1 / 1.3), f: fit, Escape: () => onselect(-1) };
    const action = event.key.startsWith("Arrow") ? () => onselect(neighbour(event.key)) : keys[event.key];
    if (!action || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  });

  function scrub(event) {
    if (event.buttons !== 1) return;
    minimap.setPointerCapture(event.pointerId);
    const bounds = minimap.getBoundingClientRect();
    const [kx, ky] = mapScale(state.scene, bounds.width, height);
    const across = state.scene.size[0] * camera.zoom > width ? (event.clientX - bounds.left - bounds.width / 2) / kx : 0;
    centre(state.scene.size[0] / 2 + across, (event.clientY - bounds.top) / ky);
  }
  minimap.addEventListener("pointerdown", scrub);
  minimap.addEventListener("pointermove", scrub);

  const resizes = new ResizeObserver(() => {
    camera.x += (width - stage.clientWidth) / 2 / camera.zoom;
    [width, height] = [stage.clientWidth, stage.clientHeight];
    for (const [surface, across] of [[canvas, width], [strip, minimap.clientWidth]]) {
      Object.assign(surface, { width: across * devicePixelRatio, height: height * devicePixelRatio });
    }
    stale = true;
    render();
  });
  resizes.observe(stage);
  const themes = new MutationObserver(() => {
    state.theme = null;
    redraw(true);
  });
  for (const host of [document.documentElement, document.body]) themes.observe(host, { attributes: true });

  return {
    stage,
    minimap,
    /** Resolves once a scene is on the screen. */
    drawn,
    /** Change any of `scene`, `paint`, `blocked` and `matches`. A new scene comes with its paint. */
    update(changes) {
      if (changes.scene && changes.scene !== state.scene) [placed, state.hovered] = [false, -1];
      Object.assign(state, changes);
      redraw(true);
    },
    /** Mark a box, and bring it to the middle if it is out of sight or `insist` is set. */
    select(box, insist = false) {
      state.selected = box;
      redraw();
      if (box < 0 || !placed) return;
      const [x, y] = [state.scene.x[box], state.scene.y[box]];
      const [atX, atY] = [(x - camera.x) * camera.zoom, (y - camera.y) * camera.zoom];
      if (insist) camera.zoom = Math.max(camera.zoom, READABLE_ZOOM);
      if (insist || atX < 0 || atX > width || atY < 8 || atY > height - 8) bringIn(box, y);
    },
    close() {
      resizes.disconnect();
      themes.disconnect();
    },
  };
}
