// Text and files that a form removed from its fields. They are not sent, and the user can restore them.

import { h, setChildren } from "../core/dom.js";
import { noticeBox } from "./widgets.js";

/** Calls `react` when the whole text is typed over, pasted over or deleted. */
export function onTextReplaced(area, react) {
  let wasAllSelected = false;
  area.addEventListener("beforeinput", () => {
    const { value, selectionStart, selectionEnd } = area;
    wasAllSelected = value.trim() !== "" && value.slice(selectionStart, selectionEnd).trim() === value.trim();
  });
  area.addEventListener("input", () => (wasAllSelected || !area.value) && react());
}

/** Each of `items` has a `reason`, `inputs` and `media`, and perhaps a case's `text`. `restore` is given one. */
export function setAsideList(items, restore) {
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
    return noticeBox("plain", item.reason, h("span.row-preview", { dir: "auto" }, excerpt.slice(0, 200)), buttons);
  };
  const draw = () => setChildren(element, items.map(line));
  draw();
  return {
    element,
    put(item) {
      items.unshift(item);
      draw();
    },
  };
}
