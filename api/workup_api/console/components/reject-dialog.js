// The dialog that rejects a work-up.

import { requestJson } from "../core/api.js";
import { h } from "../core/dom.js";
import { bindControl, formDraft } from "../core/drafts.js";
import { formatList, shortId } from "../core/format.js";
import { signersOf } from "../core/review.js";
import { field, noticeBox, openDialog, textArea } from "./widgets.js";

/** Returns the dialog. `done` is given the rejected work-up. */
export function askToReject(workup, watcher, done) {
  const { values, discard } = formDraft("rejection", workup.id, { reason: "" });
  const reason = bindControl(textArea({ rows: 3, maxlength: 2000, required: true }), values, "reason");
  const signers = workup.review ? signersOf(workup.review) : [];
  return openDialog({
    title: `Reject work-up ${shortId(workup.id)}?`,
    content: [
      h("p", "This is final. It cannot be amended, signed or resumed afterwards, and it is left out of training data."),
      signers.length > 0 &&
        noticeBox("warn", `${formatList(signers)} signed it.`, "Its note will say that it was rejected."),
      field("Why you reject it", reason, "The submitter sees this. It is erased with the text."),
    ],
    button: h("button.danger.primary", "Reject permanently"),
    work: async () => {
      const body = { reason: values.reason };
      const rejected = await requestJson("POST", `v1/workups/${workup.id}/reject`, { body }).catch((error) => {
        watcher.refresh();
        throw error;
      });
      discard();
      done(rejected);
    },
  });
}
