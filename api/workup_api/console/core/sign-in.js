// The ways to sign in other than typing a key: the link that `workup serve` prints, and single sign-on.
// A session is in a cookie that no script can read.

import { fill, h } from "./dom.js";
import { hasDraftsInMemory } from "./drafts.js";

const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];

/** Takes the key out of the address. On any other host, a stranger's link could make a person work under their key. */
export function takeKeyFromLink() {
  const [, key] = /^#key=([\w-]+)$/.exec(location.hash) ?? [];
  if (key) history.replaceState(null, "", "#/");
  return LOOPBACK.includes(location.hostname) ? key : undefined;
}

/** What this server offers beside the field for a key. It fills itself. */
export function signInOffer() {
  const element = h("div.slot");
  const offer = ({ sign_in_url, has_local_key }) => {
    if (!sign_in_url) {
      const where = ["Open the link that ", h("code", "workup serve"), " printed, or paste the output of "];
      return fill(element, has_local_key && h("p.muted", where, h("code", "workup keys local"), "."));
    }
    const href = `${sign_in_url}?${new URLSearchParams({ page: location.hash.slice(1, 500).replace(/^(?!\/)/, "/") })}`;
    // A correction outlasts the visit to the provider. Other typed text would not, so this tab then stays.
    const link = h("a.button.primary.sign-in", { href, target: hasDraftsInMemory() && "_blank" }, "Sign in");
    fill(element, h("div.stack", link, h("p.muted", "Or use a key, if you were given one.")));
    if (!element.parentElement?.querySelector("input").value) link.focus();
  };
  fetch("auth/methods")
    .then((response) => response.json())
    .then(offer, () => {});
  return element;
}

/** Says whether the server has ended the session. */
export const endSession = () =>
  fetch("auth/logout", { method: "POST" }).then(
    ({ ok }) => ok,
    () => false,
  );
