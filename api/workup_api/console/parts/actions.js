// What can be done to a job or a work-up. Only the buttons that apply are shown.

import { call, download } from "../core/api.js";
import { announce, h } from "../core/dom.js";
import { short } from "../core/format.js";
import { go, show } from "../core/router.js";
import { hasEnded, jobsOf, nounOf, pathOf } from "../core/stages.js";
import { plan } from "./plan.js";
import { ask } from "./widgets.js";

/** `current` gives the run as it now stands. */
export function actions(current, lineup, guard) {
  const path = `v1/${pathOf(current())}`;
  const kept = (job) => job.text_state === "kept";
  const open = (run) => go(`/${pathOf(run)}`);
  const button = (name, text, applies, work) => ({ element: h(name, { onclick: guard(work) }, text), applies });
  const buttons = [
    button(
      "button",
      "Cancel",
      (run) => !hasEnded(run),
      () => call("POST", `${path}/cancel`),
    ),
    button(
      "button.primary",
      "Resume",
      (run) => run.jobs && hasEnded(run) && !run.replay_of && run.jobs.every(kept) && ahead(run, lineup).length > 0,
      async () => askToResume(current(), lineup, async (body) => open(await call("POST", `${path}/resume`, { body }))),
    ),
    button(
      "button",
      "Replay",
      (run) => hasEnded(run) && jobsOf(run).every(kept) && jobsOf(run).some((job) => job.receipt.output_sha256),
      async () => open(await call("POST", `${path}/replay`)),
    ),
    button("button", "Download evidence", hasEnded, () =>
      download(`${path}/evidence`, `evidence-${current().id}.json`),
    ),
    button(
      "button.danger",
      "Erase",
      (run) => jobsOf(run).some(kept),
      async () => askToErase(current(), path),
    ),
  ];
  const update = () => {
    for (const { element, applies } of buttons) {
      const hidden = !applies(current());
      if (hidden && element === document.activeElement) document.querySelector("h1").focus();
      element.hidden = hidden;
    }
  };
  return {
    element: h(
      "div.buttons",
      buttons.map(({ element }) => element),
    ),
    update,
  };
}

/** The stages after the last that succeeded. */
function ahead(workup, { chain }) {
  const stopped = workup.jobs.findIndex((job) => job.status !== "succeeded");
  const done = stopped < 0 ? workup.jobs : workup.jobs.slice(0, stopped);
  return chain.slice(chain.indexOf(done.at(-1)?.stage) + 1);
}

function askToResume(workup, lineup, resume) {
  const stages = ahead(workup, lineup);
  // Left alone, the API runs what was unfinished, or else the rest of the chain.
  const unfinished = workup.status !== "succeeded" && workup.jobs.at(-1).stage;
  const fields = plan(lineup, stages, { stop: stages.includes(unfinished) ? unfinished : undefined, resuming: true });
  const about = "Finished stages are kept. New findings replace a stage's earlier input; left empty, that input stays.";
  ask({
    title: "Resume with new findings",
    content: [h("p.muted", about), fields.element],
    button: h("button.primary", "Resume work-up"),
    work: () => resume(fields.read()),
  });
}

function askToErase(run, path) {
  const shared = run.resumes ? " So do the stages that it shares with the work-up that it resumes." : "";
  ask({
    title: `Erase ${nounOf(run)} ${short(run.id)}?`,
    content: [
      h("p", `Its input and output go for good, with those of the replays and later stages made from it.${shared}`),
      h("p.muted", "What has not ended is cancelled. Receipts stay in the ledger, which records the erasure."),
    ],
    button: h("button.danger.primary", "Erase for good"),
    work: async () => {
      await call("DELETE", path);
      announce("Erased.");
      show();
    },
  });
}
