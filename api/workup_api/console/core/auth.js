// The API key. It is kept in sessionStorage, so closing the tab removes it. Single sign-on needs no key.
//
// The page is reloaded whenever the caller changes, so nothing that one person read or typed reaches the next.

import { h, setChildren } from "./dom.js";
import { discardDrafts, discardOtherPeoplesDrafts } from "./drafts.js";
import { signInOptions, takeKeyFromLink } from "./sign-in.js";
import { field, noticeBox } from "../components/widgets.js";

const STORAGE_NAME = "workup-key";
storeKeyFromLink();
// The link may also be opened in a tab that already shows the console.
addEventListener("hashchange", () => storeKeyFromLink() && resetAndReload());
let pendingSignIn = null;
let hadSession = false;
// The caller that this page has worked as, and their key. Another page in this tab may change the stored key.
let currentCaller = null;
let keyInUse = sessionStorage.getItem(STORAGE_NAME);

export const storedKey = () => sessionStorage.getItem(STORAGE_NAME);
export const isAskingForKey = () => pendingSignIn !== null;
const callerFingerprint = ({ caller, admin, reviewer }) => JSON.stringify([caller, admin, reviewer]);

export function trackCaller(overview) {
  currentCaller ??= callerFingerprint(overview);
  if (!(hadSession = overview.has_session)) return;
  discardOtherPeoplesDrafts(overview.caller);
  // All tabs share one session, so someone else may have signed in from another.
  if (currentCaller !== callerFingerprint(overview)) resetAndReload();
}

function storeKeyFromLink() {
  const key = takeKeyFromLink();
  if (key) sessionStorage.setItem(STORAGE_NAME, key);
  return key;
}

export function forgetKey() {
  sessionStorage.removeItem(STORAGE_NAME);
  resetAndReload();
}

/** Checked when a page is restored from the back-forward cache. */
export const keyHasChanged = () => keyInUse !== storedKey();

export function resetAndReload() {
  discardDrafts();
  setChildren(document.querySelector("main"));
  location.reload();
}

/** Resolves when a key or a session is accepted in place of `refused`. Concurrent calls share one dialog. */
export function askForKey(refused) {
  if (refused !== storedKey()) return pendingSignIn;
  return (pendingSignIn ??= new Promise((resolve) => {
    const ended =
      hadSession && noticeBox("warn", "Your session has ended.", "Sign in again to continue where you were.");
    const cause = storedKey() ? noticeBox("bad", "Your key is no longer accepted.") : ended;
    const problem = h("div.slot", { role: "alert" }, cause);
    sessionStorage.removeItem(STORAGE_NAME);
    keyInUse = null;
    dispatchEvent(new Event("keyrefused"));
    // An HTTP header can hold only ASCII.
    const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~][ -~]*", autocomplete: "off" });
    const onsubmit = async (event) => {
      event.preventDefault();
      const key = input.value.trim();
      const { status, overview } = await tryKey(key);
      if (!dialog.isConnected) return;
      if (!overview) {
        input.select();
        return setChildren(
          problem,
          noticeBox(
            "bad",
            [401, 429].includes(status) ? "That key was not accepted." : "The key could not be checked.",
          ),
        );
      }
      sessionStorage.setItem(STORAGE_NAME, (keyInUse = key));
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
      trackCaller(overview);
      dialog.remove();
      // The waiting requests belong to the previous caller, so they must never be sent.
      if (currentCaller !== callerFingerprint(overview)) return resetAndReload();
      pendingSignIn = null;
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
        signInOptions(),
        field("API key", input, "It is kept only in this tab, until the tab closes."),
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
