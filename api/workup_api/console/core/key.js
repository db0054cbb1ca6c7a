// The API key. It lives in sessionStorage, so it goes when the tab closes. With single sign-on there is none.
//
// Nothing that one holder read or typed reaches the next: the page is loaded afresh between them.

import { fill, h } from "./dom.js";
import { discardDrafts, discardOthersCorrections } from "./drafts.js";
import { signInOffer, takeKeyFromLink } from "./sign-in.js";
import { field, note } from "../parts/widgets.js";

const NAME = "workup-key";
useLink();
// The link may also be opened in a tab that already shows the console.
addEventListener("hashchange", () => useLink() && startAfresh());
let asking = null;
let hadSession = false;
// Whose key this page has worked with, and which key that was. Another page of this tab may change the stored one.
let holder = null;
let used = sessionStorage.getItem(NAME);

export const storedKey = () => sessionStorage.getItem(NAME);
export const isAskingForKey = () => asking !== null;
const holderOf = ({ caller, admin, reviewer }) => JSON.stringify([caller, admin, reviewer]);

export function noteHolder(overview) {
  holder ??= holderOf(overview);
  if (!(hadSession = overview.has_session)) return;
  discardOthersCorrections(overview.caller);
  // All tabs share one session, so someone else may have signed in from another.
  if (holder !== holderOf(overview)) startAfresh();
}

function useLink() {
  const key = takeKeyFromLink();
  if (key) sessionStorage.setItem(NAME, key);
  return key;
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

/** Resolves once a key or a session is accepted in place of `refused`. Calls refused together share one question. */
export function askForKey(refused) {
  if (refused !== storedKey()) return asking;
  return (asking ??= new Promise((resolve) => {
    const ended = hadSession && note("warn", "Your session has ended.", "Sign in again to go on where you were.");
    const cause = storedKey() ? note("bad", "Your key is no longer accepted.") : ended;
    const problem = h("div.slot", { role: "alert" }, cause);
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
          note("bad", [401, 429].includes(status) ? "That key was not accepted." : "The key could not be checked."),
        );
      }
      sessionStorage.setItem(NAME, (used = key));
      accept(overview);
    };
    // The person may have signed in from another tab.
    const lookForSession = async () => {
      const { overview } = document.hidden ? {} : await tryKey();
      if (overview?.has_session && dialog.isConnected) accept(overview);
    };
    const listening = new AbortController();
    for (const event of ["focus", "visibilitychange"])
      addEventListener(event, lookForSession, { signal: listening.signal });
    const accept = (overview) => {
      listening.abort();
      noteHolder(overview);
      dialog.remove();
      // Calls that wait for the key were the last holder's, so they never go on.
      if (holder !== holderOf(overview)) return startAfresh();
      asking = null;
      resolve();
    };
    const dialog = h(
      "dialog",
      { "aria-label": "Sign in", closedby: "none", onclose: () => dialog.isConnected && dialog.showModal() },
      h(
        "form.stack",
        { onsubmit },
        h("h2", "Sign in to Workup"),
        problem,
        signInOffer(),
        field("API key", input, "It is kept in this tab alone, until the tab closes."),
        h("div.buttons", h("button.primary", "Continue")),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  }));
}

async function tryKey(key) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch("v1/overview?minutes=1", { headers }).catch(() => ({}));
  return { status: response.status, overview: response.ok && (await response.json().catch(() => null)) };
}
