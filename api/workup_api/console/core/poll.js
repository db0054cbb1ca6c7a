// Refreshes a page's data at intervals, and tracks which data is out of date.

import { ApiError } from "./api.js";
import { isAskingForKey } from "./auth.js";

const SLOW_SECONDS = 5;
const stalePolls = new Set();

/** `{updated, error}` for the oldest data whose refresh failed or is overdue. A "staleness" event signals a change. */
export const oldestStalePoll = () => [...stalePolls].sort((a, b) => a.updated - b.updated)[0];

/** Runs `refresh` at intervals while the tab is visible, and when it becomes visible. `atOnce` also runs it now. */
export async function poll(seconds, signal, refresh, { atOnce = false } = {}) {
  const state = { updated: Date.now() };
  const report = (error) => {
    state.error = error;
    if (error && !signal?.aborted) stalePolls.add(state);
    else if (!stalePolls.delete(state)) return;
    dispatchEvent(new Event("staleness"));
  };
  const overdue = () => isAskingForKey() || report(state.error ?? new Error("The API is slow to answer."));
  let wake;
  document.addEventListener("visibilitychange", () => wake?.(), { signal });
  signal?.addEventListener("abort", () => report());
  for (let waits = !atOnce; ; waits = true) {
    if (waits) await new Promise((resolve) => setTimeout((wake = resolve), seconds * 1000));
    if (signal?.aborted) return;
    if (waits && document.hidden) continue;
    const timer = setInterval(overdue, SLOW_SECONDS * 1000);
    try {
      await refresh();
      state.updated = Date.now();
      report();
    } catch (error) {
      if (!(error instanceof ApiError || signal?.aborted)) reportError(error);
      report(error);
    }
    clearInterval(timer);
  }
}
