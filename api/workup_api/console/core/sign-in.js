// The ways to sign in other than typing a key: the link that `workup serve` prints, and single sign-on.
// A session is in a cookie that no script can read.

import { h, setChildren } from "./dom.js";
import { hasDraftsInMemory } from "./drafts.js";

const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];

/**
 * Removes the key from the URL, and returns it only on loopback. On any other host, a stranger's link could make a
 * person work under the stranger's key.
 */
export function takeKeyFromLink() {
  const [, key] = /^#key=([\w-]+)$/.exec(location.hash) ?? [];
  if (key) history.replaceState(null, "", "#/");
  return LOOPBACK.includes(location.hostname) ? key : undefined;
}

/** The sign-in methods that this server offers besides a key. The element is filled in when they have loaded. */
export function signInOptions() {
  const element = h("div.slot");
  const offer = ({ sign_in_url, has_local_key }) => {
    if (!sign_in_url) {
      const where = ["Open the link that ", h("code", "workup serve"), " printed, or paste the output of "];
      return setChildren(element, has_local_key && h("p.muted", where, h("code", "workup keys local"), "."));
    }
    const href = `${sign_in_url}?${new URLSearchParams({ page: location.hash.slice(1, 500).replace(/^(?!\/)/, "/") })}`;
    // An unsaved amendment survives the redirect to the provider. Other drafts would be lost, so they need a new tab.
    const link = h("a.button.primary.sign-in", { href, target: hasDraftsInMemory() && "_blank" }, "Sign in");
    setChildren(element, h("div.stack", link, h("p.muted", "Or use a key, if you were given one.")));
    if (!element.parentElement?.querySelector("input").value) link.focus();
  };
  fetch("auth/methods")
    .then((response) => response.json())
    .then(offer, () => {});
  return element;
}

/** Resolves to true if the server ended the session. */
export const endSession = () =>
  fetch("auth/logout", { method: "POST" }).then(
    ({ ok }) => ok,
    () => false,
  );
