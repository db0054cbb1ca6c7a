// A small bar chart over time. The bars stretch with the card, and the labels are HTML, so they keep their size.

import { h, svg } from "../core/dom.js";
import { formatTime } from "../core/format.js";

const HEIGHT = 100;

/** `value` returns a point's height, or null. `alarm` returns the part of that height to draw as failures. */
export function barChart({ title, about, points, value, alarm = () => 0, label, least, when = formatTime }) {
  const peak = Math.max(0, ...points.map(value));
  const top = roundUp(Math.max(peak, least));
  const bar = (tone, place, amount) => {
    const height = Math.max(1.5, (HEIGHT * amount) / top);
    return amount > 0 && svg(`rect.${tone}`, { x: place + 0.14, width: 0.72, y: HEIGHT - height, height });
  };
  const column = (point, place) =>
    value(point) > 0 &&
    svg(
      "g",
      svg("title", `${when(point.start)}: ${label(value(point))}`),
      bar("busy", place, value(point)),
      bar("bad", place, alarm(point)),
    );
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x1: 0, x2: points.length, y1: y, y2: y }));
  const summary = peak ? `Peak ${label(peak)}` : "None in this period";
  const frame = { viewBox: `0 0 ${points.length} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h(
    "section.card.chart",
    h("header", h("h2", title), h("span.muted", summary)),
    h(
      "div.body",
      h("div.scale", h("span", label(top)), h("span", label(top / 2)), h("span", "0")),
      svg("svg", { ...frame, role: "img", "aria-label": `${title}. ${summary}.` }, rules, points.map(column)),
      h("div.times", h("span", when(points[0].start)), h("span", "now")),
      h("p.hint", about),
    ),
  );
}

/** Rounds up to a number whose half is also round, for the axis labels. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value);
}
