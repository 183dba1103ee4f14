// The card of one tensor: its statistics, its histogram and its channel maps.
import { h, s } from "./dom.js";

export const facts = (rows) =>
  h("dl", { class: "tl-facts" }, rows.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

/** An element that says `waiting` until a promise gives it content, or an error. */
export function later(promise, draw, waiting = "Running…") {
  const holder = h("div", {}, h("p", { class: "tl-muted tl-waiting" }, waiting));
  promise.then(
    (result) => holder.replaceChildren(h("div", {}, draw(result))),
    (error) => holder.replaceChildren(h("p", { class: "tl-error" }, error.message)),
  );
  return holder;
}

function histogram({ counts, low, high }) {
  // Square roots keep the tails visible beside the spike of zeros that a ReLU leaves.
  const top = Math.sqrt(Math.max(...counts));
  const bar = (count, i) => {
    const height = count && Math.max(1, (40 * Math.sqrt(count)) / top);
    return s("rect", { x: i + 0.08, y: 40 - height, width: 0.84, height }, s("title", {}, `${count} values`));
  };
  return [
    s("svg", { class: "tl-histogram", viewBox: `0 0 ${counts.length} 40`, preserveAspectRatio: "none" }, counts.map(bar)),
    h("div", { class: "tl-ends tl-muted" }, h("span", {}, low), h("span", {}, high)),
  ];
}

/** A box on a picture of the model's input. */
function field({ text, png, box }) {
  const [top, left, height, width] = (box ?? []).map((share) => `${100 * share}%`);
  const frame = h("span", { style: `top:${top};left:${left};height:${height};width:${width}` });
  return h("div", { class: "tl-receptive" }, png && h("div", {}, h("img", { src: png, alt: "The input" }), frame), h("p", {}, text));
}

function maps(request, name, page, holder) {
  const { first, total, tiles, what, step, clickable } = page;
  const seen = h("div");
  const point = (event, channel) => {
    const [down, across] = [event.offsetY / event.target.clientHeight, event.offsetX / event.target.clientWidth];
    seen.replaceChildren(later(request("field", { name, channel, down, across }), field, ""));
  };
  const tile = (png, i) =>
    h("img", { src: png, alt: `${what} ${first + i}`, title: `${what} ${first + i}`, onclick: clickable ? (e) => point(e, first + i) : () => {} });
  const turn = (text, to) =>
    h("button", { disabled: to < 0 || to >= total, onclick: () => request("maps", { name, first: to }).then((next) => maps(request, name, next, holder)) }, text);
  holder.replaceChildren(
    h(
      "div",
      { class: "tl-ends" },
      h("span", { class: "tl-muted" }, total > 1 ? `${what}s ${first} to ${first + tiles.length - 1} of ${total}` : ""),
      total > step && h("span", { class: "tl-pager" }, turn("‹", first - step), turn("›", first + step)),
    ),
    h("div", { class: `tl-maps${tiles.length === 1 ? " tl-single" : ""}${clickable ? " tl-clickable" : ""}` }, tiles.map(tile)),
    seen,
  );
  if (clickable) seen.append(h("p", { class: "tl-muted" }, "Click a map for the receptive field there."));
  return holder;
}

export function tensorCard(request, name) {
  return later(request("tensor", { name }), (card) => [
    card.warning && h("p", { class: "tl-error" }, card.warning),
    card.values && h("p", { class: "tl-mono" }, card.values),
    card.maps && maps(request, name, card.maps, h("div")),
    card.histogram && histogram(card.histogram),
    h("div", { class: "tl-figures" }, card.figures.map(([label, value]) => h("div", {}, h("small", {}, label), value))),
  ]);
}
