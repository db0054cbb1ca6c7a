// The top bar's word on who is signed in, and the pages that their roles allow.

import { h } from "../core/dom.js";
import { forgetKey, startAfresh, storedKey } from "../core/key.js";
import { endSession } from "../core/sign-in.js";
import { ask } from "./widgets.js";

/** `overview` is missing until the API has answered. */
export function account(overview) {
  for (const link of overview ? document.querySelectorAll(".bar nav [data-needs]") : [])
    link.hidden = !overview[link.dataset.needs];
  const name = overview && h("bdi.caller", overview.shown_name);
  if (storedKey()) return [name, h("button.quiet", { onclick: forgetKey }, "Forget key")];
  return overview?.has_session && [name, h("button.quiet", { onclick: () => signOut().catch(offerAgain) }, "Sign out")];
}

async function signOut() {
  if (!(await endSession())) throw new Error("The API did not end the session.");
  startAfresh();
}

function offerAgain() {
  const content = h("p", "The API did not end the session. Try again before you leave this computer.");
  ask({ title: "You are still signed in", content, button: h("button.primary", "Sign out"), work: signOut });
}
