// The caller's identity and roles, so that a page offers only what the API would allow.

import { getJson } from "./api.js";

/** `controls(run)` says whether the caller may cancel, resume, replay, rerun and erase that job or work-up. */
export async function loadCaller(signal) {
  const { caller: name, admin, reviewer, auditor, user } = await getJson("v1/overview?minutes=1", signal);
  return { name, admin, reviewer, auditor, user, controls: (run) => admin || run.owner === name };
}
