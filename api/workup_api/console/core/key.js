// The API key. It lives in sessionStorage, so it goes when the tab closes.

import { h } from "./dom.js";
import { field, note } from "../parts/widgets.js";

const NAME = "workup-key";
let asking = null;

export const storedKey = () => sessionStorage.getItem(NAME);

/** Loads the page afresh too, so that no text that the key gave access to stays in view or in memory. */
export function forgetKey() {
  sessionStorage.removeItem(NAME);
  location.reload();
}

/** Resolves once a key is stored. Calls that are refused together share one question. */
export function askForKey() {
  return (asking ??= new Promise((resolve) => {
    const refused = storedKey() !== null;
    sessionStorage.removeItem(NAME);
    // A header can carry nothing but ASCII.
    const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~][ -~]*", autocomplete: "off" });
    const onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(NAME, input.value.trim());
      asking = null;
      dialog.remove();
      resolve();
    };
    const dialog = h(
      "dialog",
      { "aria-label": "Enter your API key", closedby: "none", onclose: () => dialog.isConnected && dialog.showModal() },
      h(
        "form.stack",
        { onsubmit },
        h("h2", "Enter your API key"),
        refused && h("div", { role: "alert" }, note("bad", "That key was not accepted.")),
        field("API key", input, "It is kept in this tab alone, until the tab closes."),
        h("div.buttons", h("button.primary", "Continue")),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  }));
}
