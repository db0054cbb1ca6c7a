// Newer and Older, for a list whose newest page comes first.

import { h } from "../core/dom.js";
import { humanize } from "../core/format.js";

/** `turns` is `{newer, older}`, two click handlers. `update` takes the same keys, each true if that page exists. */
export function pager(turns) {
  const buttons = Object.entries(turns).map(([name, turn]) => {
    const onclick = () => {
      if (button.ariaDisabled) return;
      // Disabled until the page has loaded, because a second click would start from the same cursor.
      button.ariaDisabled = true;
      turn();
    };
    const button = h("button", { name, onclick }, humanize(name));
    return button;
  });
  const element = h("nav.buttons.pager", { "aria-label": "Paging" }, buttons);
  const update = (possible) => {
    for (const button of buttons) button.ariaDisabled = possible[button.name] ? null : true;
    element.hidden = !possible.newer && !possible.older;
  };
  return { element, update };
}
