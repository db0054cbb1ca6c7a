// The top bar's word on the workers and the caller, and the banner that says why nothing can run or a page is out of date.

import { get } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { count, moment } from "../core/format.js";
import { noteHolder } from "../core/key.js";
import { poll, staleness } from "../core/poll.js";
import { account } from "./account.js";
import { note, pill } from "./widgets.js";

export function watchHealth() {
  let overview, loadError;
  const draw = () => {
    const stale = staleness();
    const findings = [
      stale && outOfDate(stale),
      overview?.refusing && refused(overview),
      overview?.not_ready && notReady(overview),
      overview && ofWorkers(overview, loadError),
    ].filter(Boolean);
    refill(document.getElementById("session"), findings[0]?.[0], account(overview));
    refill(
      document.getElementById("trouble"),
      findings.map(([, trouble]) => trouble),
    );
  };
  const refresh = async () => {
    noteHolder((overview = await get("v1/overview?minutes=1")));
    // A worker whose load failed has gone, and /health keeps its reason.
    loadError = !overview.workers.length && (await get("health").catch(() => ({}))).model_load_error;
    draw();
  };
  addEventListener("staleness", draw);
  poll(3, undefined, refresh, { atOnce: true });
}

// Each of these gives a pill, and perhaps a banner.

function outOfDate({ updated, error }) {
  const minutes = Math.floor((Date.now() - updated) / 60_000);
  const age = `It was last updated ${moment(updated)}, ${minutes ? count(minutes, "minute") : "under a minute"} ago. `;
  const banner = note("bad", "What you see may be out of date.", age, error.message);
  return [pill("bad", error.status === 0 ? "Offline" : "Out of date"), banner];
}

const refused = ({ refusing }) => [pill("bad", "Refusing work"), note("bad", "New work is refused.", refusing)];

const notReady = ({ not_ready }) => [pill("bad", "Not ready"), note("bad", "The server is not ready.", not_ready)];

function ofWorkers({ workers, refusing }, loadError) {
  const ready = workers.filter((worker) => worker.status === "ready").length;
  if (ready) return [pill("good", `${count(ready, "worker")} ready`)];
  const meanwhile = refusing ? "Accepted work waits." : "Work that you submit is stored, and waits.";
  const paused = workers.find((worker) => worker.load_error);
  if (paused) return [pill("warn", "Paused"), note("warn", "A worker is paused.", meanwhile, " ", paused.load_error)];
  if (workers.length) return [pill("warn", "Loading"), note("warn", "A worker is loading its model.", meanwhile)];
  const remedy = loadError
    ? `The last one did not load: ${loadError}`
    : ["Start one with ", h("code", "workup worker"), "."];
  return [pill("warn", "No worker"), note("warn", "No worker is running.", meanwhile, " ", remedy)];
}
