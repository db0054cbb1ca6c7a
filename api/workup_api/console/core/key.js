// The API key. It lives in sessionStorage, so it goes when the tab closes.
//
// Nothing that one holder read or typed reaches the next: the page is loaded afresh between them.

import { fill, h } from "./dom.js";
import { discardDrafts } from "./drafts.js";
import { field, note } from "../parts/widgets.js";

const NAME = "workup-key";
let asking = null;
// Whose key this page has worked with, and which key that was. Another page of this tab may change the stored one.
let holder = null;
let used = sessionStorage.getItem(NAME);

export const storedKey = () => sessionStorage.getItem(NAME);
export const isAskingForKey = () => asking !== null;
const holderOf = ({ caller, admin, reviewer }) => JSON.stringify([caller, admin, reviewer]);

export function noteHolder(overview) {
  holder ??= holderOf(overview);
}

export function forgetKey() {
  sessionStorage.removeItem(NAME);
  startAfresh();
}

/** For a page that comes back from the browser's cache. */
export const keyHasChanged = () => used !== storedKey();

export function startAfresh() {
  discardDrafts();
  fill(document.querySelector("main"));
  location.reload();
}

/** Resolves once a key is accepted in place of `refused`. Calls that are refused together share one question. */
export function askForKey(refused) {
  if (refused !== storedKey()) return asking;
  return (asking ??= new Promise((resolve) => {
    const problem = h("div.slot", { role: "alert" }, storedKey() && note("bad", "Your key is no longer accepted."));
    sessionStorage.removeItem(NAME);
    used = null;
    dispatchEvent(new Event("keyrefused"));
    // A header can carry nothing but ASCII.
    const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~][ -~]*", autocomplete: "off" });
    const onsubmit = async (event) => {
      event.preventDefault();
      const key = input.value.trim();
      const { status, overview } = await tryKey(key);
      if (!dialog.isConnected) return;
      if (!overview) {
        input.select();
        return fill(
          problem,
          note("bad", status === 401 ? "That key was not accepted." : "The key could not be checked."),
        );
      }
      sessionStorage.setItem(NAME, (used = key));
      noteHolder(overview);
      dialog.remove();
      // Calls that wait for the key were the last holder's, so they never go on.
      if (holder !== holderOf(overview)) return startAfresh();
      asking = null;
      resolve();
    };
    const dialog = h(
      "dialog",
      { "aria-label": "Enter your API key", closedby: "none", onclose: () => dialog.isConnected && dialog.showModal() },
      h(
        "form.stack",
        { onsubmit },
        h("h2", "Enter your API key"),
        problem,
        field("API key", input, "It is kept in this tab alone, until the tab closes."),
        h("div.buttons", h("button.primary", "Continue")),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  }));
}

async function tryKey(key) {
  const response = await fetch("v1/overview?minutes=1", { headers: { Authorization: `Bearer ${key}` } }).catch(
    () => ({}),
  );
  return { status: response.status, overview: response.ok && (await response.json().catch(() => null)) };
}
