// The server's status in the top bar, and the banner that says why nothing can run or why a page is out of date.

import { trackCaller } from "../core/auth.js";
import { getJson } from "../core/api.js";
import { h, updateChildren } from "../core/dom.js";
import { formatCount, formatDateTime } from "../core/format.js";
import { oldestStalePoll, poll } from "../core/poll.js";
import { accountControls } from "./account.js";
import { badge, noticeBox } from "./widgets.js";

export function watchHealth() {
  let overview, loadError;
  const draw = () => {
    const stale = oldestStalePoll();
    const findings = [
      stale && outOfDateStatus(stale),
      overview?.refusing && refusingStatus(overview),
      overview?.not_ready && notReadyStatus(overview),
      overview && workerStatus(overview, loadError),
    ].filter(Boolean);
    updateChildren(document.getElementById("session"), findings[0]?.[0], accountControls(overview));
    updateChildren(
      document.getElementById("health-banner"),
      findings.map(([, banner]) => banner),
    );
  };
  const refresh = async () => {
    trackCaller((overview = await getJson("v1/overview?minutes=1")));
    // A worker that failed to load has exited, but /health still reports why.
    loadError = !overview.workers.length && (await getJson("health").catch(() => ({}))).model_load_error;
    draw();
  };
  addEventListener("staleness", draw);
  poll(3, undefined, refresh, { atOnce: true });
}

// Each function below returns a status badge, and optionally a banner.

function outOfDateStatus({ updated, error }) {
  const minutes = Math.floor((Date.now() - updated) / 60_000);
  const age = `It was last updated ${formatDateTime(updated)}, ${minutes ? formatCount(minutes, "minute") : "under a minute"} ago. `;
  const banner = noticeBox("bad", "What you see may be out of date.", age, error.message);
  return [badge("bad", error.status === 0 ? "Offline" : "Out of date"), banner];
}

const refusingStatus = ({ refusing }) => [
  badge("bad", "Refusing work"),
  noticeBox("bad", "New work is refused.", refusing),
];

const notReadyStatus = ({ not_ready }) => [
  badge("bad", "Not ready"),
  noticeBox("bad", "The server is not ready.", not_ready),
];

function workerStatus({ workers, refusing }, loadError) {
  const ready = workers.filter((worker) => worker.status === "ready").length;
  if (ready) return [badge("good", `${formatCount(ready, "worker")} ready`)];
  const meanwhile = refusing ? "Accepted work waits." : "Work that you submit is stored, and waits.";
  const paused = workers.find((worker) => worker.load_error);
  if (paused)
    return [badge("warn", "Paused"), noticeBox("warn", "A worker is paused.", meanwhile, " ", paused.load_error)];
  if (workers.length) return [badge("warn", "Loading"), noticeBox("warn", "A worker is loading its model.", meanwhile)];
  const remedy = loadError
    ? `The last one did not load: ${loadError}`
    : ["Start one with ", h("code", "workup worker"), "."];
  return [badge("warn", "No worker"), noticeBox("warn", "No worker is running.", meanwhile, " ", remedy)];
}
