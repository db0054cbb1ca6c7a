// Discards a work-up's saved drafts when it is erased, even if the tab is showing another page.

import { getJson } from "./api.js";
import { discardDrafts, workupIdsWithDrafts } from "./drafts.js";
import { poll } from "./poll.js";
import { hasText } from "./runs.js";

export async function discardErasedDrafts() {
  // A work-up's own page detects an erasure itself.
  for (const id of workupIdsWithDrafts().filter((each) => !location.hash.startsWith(`#/workups/${each}`))) {
    const isGone = await getJson(`v1/workups/${id}`).then(
      ({ jobs }) => !jobs.every(hasText),
      ({ status }) => status === 404,
    );
    if (isGone) discardDrafts(id);
  }
}

export const watchErasures = () => poll(15, undefined, discardErasedDrafts, { atOnce: true });
