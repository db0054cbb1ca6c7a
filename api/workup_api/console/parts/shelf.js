// Text and files that a form had to take out of its fields. They are not sent, and can be brought back.

import { fill, h } from "../core/dom.js";
import { note } from "./widgets.js";

/** Calls `react` when the whole text is typed over, pasted over or deleted. */
export function onReplaced(area, react) {
  let wasAllSelected = false;
  area.addEventListener("beforeinput", () => {
    const { value, selectionStart, selectionEnd } = area;
    wasAllSelected = value.trim() !== "" && value.slice(selectionStart, selectionEnd).trim() === value.trim();
  });
  area.addEventListener("input", () => (wasAllSelected || !area.value) && react());
}

/** Each of `items` has a `reason`, `inputs` and `media`, and perhaps a case's `text`. `restore` is given one. */
export function shelf(items, restore) {
  const element = h("div.slot", { role: "status" });
  const take = (item) => {
    items.splice(items.indexOf(item), 1);
    draw();
    return item;
  };
  const line = (item) => {
    const files = item.media.map(({ title }) => title).join(", ");
    const excerpt = [files, (item.text || Object.values(item.inputs).join(" ")).trim()].filter(Boolean).join(" · ");
    const button = (name, onclick) => h("button.quiet", { type: "button", onclick }, name);
    const buttons = h(
      "div.buttons",
      button("Bring back", () => restore(take(item))),
      button("Discard", () => take(item)),
    );
    return note("plain", item.reason, h("span.gist", { dir: "auto" }, excerpt.slice(0, 200)), buttons);
  };
  const draw = () => fill(element, items.map(line));
  draw();
  return {
    element,
    put(item) {
      items.unshift(item);
      draw();
    },
  };
}
