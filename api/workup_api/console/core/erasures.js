// Text that this tab has stored must go with its work-up, even if that is erased while another page is open.

import { get } from "./api.js";
import { discardDrafts, storedSources } from "./drafts.js";
import { poll } from "./poll.js";
import { isKept } from "./stages.js";

export async function discardErasedDrafts() {
  // A work-up's own page sees an erasure by itself.
  for (const id of storedSources().filter((each) => !location.hash.startsWith(`#/workups/${each}`))) {
    const isGone = await get(`v1/workups/${id}`).then(
      ({ jobs }) => !jobs.every(isKept),
      ({ status }) => status === 404,
    );
    if (isGone) discardDrafts(id);
  }
}

export const watchErasures = () => poll(15, undefined, discardErasedDrafts, { atOnce: true });
