// Newer and Older, for a list whose newest page comes first.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";

/** `turns` is `{newer, older}`, two functions. `update` takes the same names, for whether there is such a page. */
export function pager(turns) {
  const buttons = Object.entries(turns).map(([name, turn]) => {
    const onclick = () => {
      if (button.ariaDisabled) return;
      // Until the page has come: a second click would turn from the same place.
      button.ariaDisabled = true;
      turn();
    };
    const button = h("button", { name, onclick }, words(name));
    return button;
  });
  const element = h("nav.buttons.pager", { "aria-label": "Paging" }, buttons);
  const update = (possible) => {
    for (const button of buttons) button.ariaDisabled = possible[button.name] ? null : true;
    element.hidden = !possible.newer && !possible.older;
  };
  return { element, update };
}
