// The top bar's word on the workers and the caller, and the banner that says why nothing can run.

import { get, poll } from "../core/api.js";
import { h, refill } from "../core/dom.js";
import { count } from "../core/format.js";
import { forgetKey, noteHolder, storedKey } from "../core/key.js";
import { note, pill } from "./widgets.js";

export function watchHealth() {
  const refresh = async () => {
    const overview = await get("v1/overview?minutes=1").catch((error) => ({ error }));
    if (!overview.error) noteHolder(overview);
    const [state, trouble] = await judge(overview);
    const holder = storedKey() && [
      overview.caller && h("span.caller", overview.caller),
      h("button.quiet", { onclick: forgetKey }, "Forget key"),
    ];
    refill(document.getElementById("session"), state, holder);
    refill(document.getElementById("trouble"), trouble);
  };
  refresh();
  poll(3, undefined, refresh);
}

async function judge({ error, workers }) {
  if (error) return [pill("bad", "Offline"), note("bad", "What you see may be out of date.", error.message)];
  const ready = workers.filter((worker) => worker.status === "ready").length;
  if (ready) return [pill("good", `${count(ready, "worker")} ready`)];
  const meanwhile = "Work that you submit is stored, and waits.";
  const paused = workers.find((worker) => worker.load_error);
  if (paused) return [pill("warn", "Paused"), note("warn", "A worker is paused.", meanwhile, " ", paused.load_error)];
  if (workers.length) return [pill("warn", "Loading"), note("warn", "A worker is loading its model.", meanwhile)];
  // A worker whose load failed has gone, and /health keeps its reason.
  const { model_load_error: reason } = await get("health").catch(() => ({}));
  const remedy = reason ? `The last one did not load: ${reason}` : ["Start one with ", h("code", "workup worker"), "."];
  return [pill("warn", "No worker"), note("warn", "No worker is running.", meanwhile, " ", remedy)];
}
