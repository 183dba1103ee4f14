// Draws a scene (see graph_scene.py) on a canvas, leaving out what is off screen or too small to read.
import { groupBy } from "./dom.js";

const TEXT_ZOOM = 0.42;

/** The theme as a canvas needs it: `color(name)`, and `tint(name, share)` mixed with the paper. */
export function readTheme(element) {
  const style = getComputedStyle(element);
  const color = (name) => style.getPropertyValue(`--tl-${name}`).trim() || "#888888";
  const channels = (name) => [1, 3, 5].map((at) => parseInt(color(name).slice(at, at + 2), 16));
  const mixed = new Map();
  const tint = (name, share) => {
    const key = name + share;
    if (!mixed.has(key)) {
      const paper = channels("paper");
      mixed.set(key, `rgb(${channels(name).map((c, i) => Math.round(paper[i] + (c - paper[i]) * Math.min(1, share)))})`);
    }
    return mixed.get(key);
  };
  const plain = Object.fromEntries(["paper", "ink", "muted", "blue", "red", "orange"].map((name) => [name, color(name)]));
  return { ...plain, tint, font: style.getPropertyValue("--tl-font") || "sans-serif", fitted: new Map() };
}

/** The share of its colour in a box that is too small for text, and so may be stronger. */
export const strength = (paint, box) => Math.min(1, 0.25 + 1.4 * paint.shares[box] + paint.bold);
const solid = (theme, paint, box) => theme.tint(paint.colors[box], strength(paint, box));

/** `text` cut to a width in the current font. Names keep their ends, where they differ. */
function fitted(context, theme, text, width, keepEnd) {
  const key = `${width}${keepEnd}${text}`;
  if (!theme.fitted.has(key)) {
    const cut = (n) => (n >= text.length ? text : keepEnd ? `…${text.slice(-n)}` : `${text.slice(0, n)}…`);
    let length = Math.min(text.length, 40);
    while (length > 1 && context.measureText(cut(length)).width > width) length--;
    theme.fitted.set(key, cut(length));
  }
  return theme.fitted.get(key);
}

function route(context, scene, [source, target, bends = []], arrow) {
  const half = scene.box[1] / 2;
  let [x, y] = [scene.x[source], scene.y[source] + half];
  context.moveTo(x, y);
  for (const [toX, toY] of [...bends, [scene.x[target], scene.y[target] - half]]) {
    if (toX === x || !arrow) context.lineTo(toX, toY);
    else context.bezierCurveTo(x, (y + toY) / 2, toX, (y + toY) / 2, toX, toY - 3);
    [x, y] = [toX, toY];
  }
  if (!arrow) return;
  context.moveTo(x - 3, y - 5);
  context.lineTo(x, y - 1);
  context.lineTo(x + 3, y - 5);
}

function drawLinks(context, { scene, theme, camera, selected }, top, bottom) {
  const stroke = (links, color, width, dashes = []) => {
    context.beginPath();
    for (const link of links) route(context, scene, link, camera.zoom >= TEXT_ZOOM / 2);
    context.strokeStyle = color;
    context.lineWidth = Math.max(width, 0.8 / camera.zoom);
    context.setLineDash(dashes);
    context.stroke();
    context.setLineDash([]);
  };
  const touches = ([source, target]) => source === selected || target === selected;
  const seen = scene.links.filter(([source, target]) => scene.y[target] > top && scene.y[source] < bottom);
  if (camera.zoom > 0.04) stroke(seen, theme.tint("muted", 0.6), 1.1);
  stroke(seen.filter(touches), theme.blue, 2);
  stroke(scene.stubs.filter(touches), theme.blue, 1.4, [5, 4]);
}

function drawLabels(context, { scene, theme }, inView) {
  const [width, height] = scene.box;
  Object.assign(context, { font: `10px ${theme.font}`, strokeStyle: theme.paper, lineWidth: 3, lineJoin: "round" });
  const write = (text, x, y) => {
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  };
  context.fillStyle = theme.muted;
  for (const [x, y, text] of scene.labels) if (inView(x, y)) write(fitted(context, theme, text, 160, false), x, y);
  const arriving = scene.stubs.filter(([, target]) => inView(scene.x[target], scene.y[target]));
  context.fillStyle = theme.blue;
  for (const [target, stubs] of groupBy(arriving, ([, target]) => target)) {
    const text = stubs.length > 1 ? `${stubs.length} more` : fitted(context, theme, scene.names[stubs[0][0]], 58, true);
    write(`↘ ${text}`, scene.x[target] - width / 2, scene.y[target] - height / 2 - 7);
  }
}

function drawBox(context, { scene, paint, theme, blocked }, box) {
  const [width, height] = scene.box;
  const [left, top] = [scene.x[box] - width / 2, scene.y[box] - height / 2];
  const [color, share, end] = [paint.colors[box], paint.shares[box], scene.ends[box]];
  const tag = blocked.has(box) ? "cannot run" : paint.tags[box];
  context.beginPath();
  context.roundRect(left, top, width, height, end ? height / 2 : 7);
  Object.assign(context, { fillStyle: theme.tint(color, share), strokeStyle: theme.tint(color, 0.45 + share), lineWidth: 1 });
  context.fill();
  context.stroke();
  const inset = end ? 16 : 9;
  context.font = `600 12px ${theme.font}`;
  context.fillStyle = theme.ink;
  context.fillText(fitted(context, theme, scene.titles[box], width - 2 * inset, end), left + inset, top + 12.5);
  context.font = `10.5px ${theme.font}`;
  const tagWidth = tag ? Math.ceil(context.measureText(tag).width) : 0;
  if (tag) context.fillText(tag, left + width - inset - tagWidth, top + 27.5);
  context.fillStyle = share > 0.3 ? theme.ink : theme.muted;
  const room = width - 2 * inset - (tag ? tagWidth + 6 : 0);
  context.fillText(fitted(context, theme, scene.notes[box], room, scene.notes[box] === scene.names[box]), left + inset, top + 27.5);
}

/** `state.camera` holds the scene point at the top left, and the zoom. */
export function drawScene(context, state, viewWidth, viewHeight) {
  const { scene, paint, theme, camera } = state;
  const [width, height] = scene.box;
  const scale = camera.zoom * devicePixelRatio;
  context.resetTransform();
  context.fillStyle = theme.paper;
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
  context.setTransform(scale, 0, 0, scale, -camera.x * scale, -camera.y * scale);
  context.textBaseline = "middle";
  const [top, bottom] = [camera.y - height, camera.y + viewHeight / camera.zoom + height];
  const [left, right] = [camera.x - width, camera.x + viewWidth / camera.zoom + width];
  const inView = (x, y) => y > top && y < bottom && x > left && x < right;
  const boxes = [...scene.x.keys()].filter((box) => inView(scene.x[box], scene.y[box]));
  drawLinks(context, state, top, bottom);
  if (camera.zoom >= TEXT_ZOOM) {
    drawLabels(context, state, inView);
    for (const box of boxes) drawBox(context, state, box);
  } else {
    const [w, h] = [Math.max(width, 2 / camera.zoom), Math.max(height, 1 / camera.zoom)];
    for (const box of boxes) {
      context.fillStyle = solid(theme, paint, box);
      context.fillRect(scene.x[box] - w / 2, scene.y[box] - h / 2, w, h);
    }
  }
  const ring = (members, color, lineWidth) => {
    context.beginPath();
    for (const box of members) {
      const radius = scene.ends[box] ? height : 9;
      context.roundRect(scene.x[box] - width / 2 - 2, scene.y[box] - height / 2 - 2, width + 4, height + 4, radius);
    }
    Object.assign(context, { strokeStyle: color, lineWidth: Math.max(lineWidth, 1.2 / camera.zoom) });
    context.stroke();
  };
  ring(boxes.filter((box) => state.blocked.has(box)), theme.red, 2);
  ring(boxes.filter((box) => state.matches.has(box)), theme.orange, 2);
  ring(boxes.filter((box) => box === state.hovered), theme.tint("blue", 0.5), 2);
  ring(boxes.filter((box) => box === state.selected), theme.blue, 2.5);
}

/** The whole scene squeezed into a strip. */
export function drawMap(canvas, { scene, paint, theme, matches, blocked }) {
  const context = canvas.getContext("2d");
  const [kx, ky] = mapScale(scene, canvas.width, canvas.height);
  const [w, h] = [Math.max(2, scene.box[0] * kx), Math.max(1.5, scene.box[1] * ky * 1.3)];
  const left = (canvas.width - scene.size[0] * kx) / 2;
  context.clearRect(0, 0, canvas.width, canvas.height);
  const strongestLast = [...scene.x.keys()].sort((a, b) => paint.shares[a] - paint.shares[b]);
  for (const box of strongestLast) {
    context.fillStyle = solid(theme, paint, box);
    context.fillRect(left + scene.x[box] * kx - w / 2, scene.y[box] * ky - h / 2, w, h);
  }
  for (const [boxes, color] of [[matches, theme.orange], [blocked, theme.red]]) {
    context.fillStyle = color;
    for (const box of boxes) context.fillRect(0, scene.y[box] * ky - 1.5, 5 * devicePixelRatio, 3);
  }
}

export function mapScale(scene, width, height) {
  const most = width / 420;
  return [Math.min(most, width / scene.size[0]), Math.min(most, height / scene.size[1])];
}
