// Whose key this is, so that a page offers only what the API would allow.

import { get } from "./api.js";

/** `controls` says whether they may cancel, resume, replay, run again and erase a job or a work-up. */
export async function loadCaller(signal) {
  const { caller: name, admin, reviewer, auditor, user } = await get("v1/overview?minutes=1", signal);
  return { name, admin, reviewer, auditor, user, controls: (run) => admin || run.owner === name };
}
