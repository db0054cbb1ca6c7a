// Text that a form had to take out of its fields. It is not sent, and can be brought back.

import { fill, h } from "../core/dom.js";
import { note } from "./widgets.js";

/** Each of `items` has a `reason`, its `inputs`, and perhaps a case's `text` and `media`. `restore` is given one. */
export function shelf(items, restore) {
  const element = h("div.slot", { role: "status" });
  const take = (item) => {
    items.splice(items.indexOf(item), 1);
    draw();
    return item;
  };
  const line = (item) => {
    const files = item.media?.map(({ title }) => title).join(", ");
    const excerpt = [files, (item.text || Object.values(item.inputs).join(" ")).trim()].filter(Boolean).join(" · ");
    const button = (name, onclick) => h("button.quiet", { type: "button", onclick }, name);
    const buttons = h(
      "div.buttons",
      button("Bring back", () => restore(take(item))),
      button("Discard", () => take(item)),
    );
    return note("plain", item.reason, h("span.gist", excerpt.slice(0, 200)), buttons);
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
