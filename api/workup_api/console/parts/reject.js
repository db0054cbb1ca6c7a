// The dialog that rejects a work-up.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { bind, draftOf } from "../core/drafts.js";
import { listed, short } from "../core/format.js";
import { signersOf } from "../core/review.js";
import { ask, field, note, textArea } from "./widgets.js";

/** Returns the dialog. `done` is given the rejected work-up. */
export function askToReject(workup, watcher, done) {
  const { values, discard } = draftOf("rejection", workup.id, { reason: "" });
  const reason = bind(textArea({ rows: 3, maxlength: 2000, required: true }), values, "reason");
  const signers = workup.review ? signersOf(workup.review) : [];
  return ask({
    title: `Reject work-up ${short(workup.id)}?`,
    content: [
      h(
        "p",
        "This is final. It cannot be corrected, signed or resumed afterwards, and it is left out of training data.",
      ),
      signers.length > 0 && note("warn", `${listed(signers)} signed it.`, "Its note will say that it was rejected."),
      field("Why you reject it", reason, "The submitter sees this. It is erased with the text."),
    ],
    button: h("button.danger.primary", "Reject for good"),
    work: async () => {
      const body = { reason: values.reason };
      const rejected = await call("POST", `v1/workups/${workup.id}/reject`, { body }).catch((error) => {
        watcher.refresh();
        throw error;
      });
      discard();
      done(rejected);
    },
  });
}
