// Shows who is signed in, and hides the links to pages that their roles do not allow.

import { forgetKey, resetAndReload, storedKey } from "../core/auth.js";
import { h } from "../core/dom.js";
import { endSession } from "../core/sign-in.js";
import { openDialog } from "./widgets.js";

/** `overview` is missing until the API has answered. */
export function accountControls(overview) {
  for (const link of overview ? document.querySelectorAll(".bar nav [data-needs]") : [])
    link.hidden = !overview[link.dataset.needs];
  const name = overview && h("bdi.caller", overview.shown_name);
  if (storedKey()) return [name, h("button.quiet", { onclick: forgetKey }, "Forget key")];
  return (
    overview?.has_session && [
      name,
      h("button.quiet", { onclick: () => signOut().catch(askToRetrySignOut) }, "Sign out"),
    ]
  );
}

async function signOut() {
  if (!(await endSession())) throw new Error("The API did not end the session.");
  resetAndReload();
}

function askToRetrySignOut() {
  const content = h("p", "The API did not end the session. Try again before you leave this computer.");
  openDialog({ title: "You are still signed in", content, button: h("button.primary", "Sign out"), work: signOut });
}
