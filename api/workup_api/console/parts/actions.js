// What can be done to a job or a work-up. Only the buttons that apply, and that this key may use, are shown.

import { call, create, download } from "../core/api.js";
import { awaitsAnswer, awaitsFindings } from "../core/conversation.js";
import { announce, h } from "../core/dom.js";
import { short } from "../core/format.js";
import { isNote } from "../core/media.js";
import { isWaiting, outputsOf, pathAfter } from "../core/review.js";
import { go, show } from "../core/router.js";
import { hasEnded, isKept, jobsOf, nounOf, pathOf } from "../core/stages.js";
import { canDeliverAgain } from "./delivery.js";
import { askToResume, canResume } from "./resume.js";
import { ask, note } from "./widgets.js";

// Buttons that came and went between two questions would move the chat under the patient's finger.
const isAtRest = (run) => hasEnded(run) && !awaitsAnswer(run);

/** `current` gives the `run` as it now stands, and its `request` while that can be read. `accept` shows an answer. */
export function actions(current, accept, config, caller, guard) {
  const path = `v1/${pathOf(current().run)}`;
  const open = (run) => go(`/${pathOf(run)}`);
  const isOwn = caller.controls(current().run);
  let resuming, shownJobs;
  const cancel = async () => accept(await call("POST", `${path}/cancel`));
  const resumed = (workup) => {
    // The button that opened the dialog is about to go, and focus must not go with it.
    resuming.addEventListener("close", () => document.querySelector("h1")?.focus());
    accept(workup);
  };
  const button = (name, text, applies, work) => ({
    element: h(name, { onclick: guard(async () => work(current())) }, text),
    applies,
  });
  const buttons = [
    button(
      "button.primary",
      "Enter findings",
      (run) => isOwn && awaitsFindings(run),
      () => document.querySelector(".findings > :not([hidden]) textarea").focus(),
    ),
    button("button", "Cancel", (run) => isOwn && (!hasEnded(run) || run.status === "needs_input"), cancel),
    button(
      "button",
      "Next to review",
      (run) => caller.reviewer && isWaiting(run),
      async ({ run }) => go(await pathAfter(run)),
    ),
    button("button", "Withdraw from review", (run) => isOwn && isWaiting(run), cancel),
    button(
      "button.primary",
      "Resume",
      (run, request) => isOwn && request && canResume(run),
      async ({ run, request }) => (resuming = await askToResume(run, request, config, resumed)),
    ),
    button(
      "button",
      "Note to print",
      (run) => run.jobs && isAtRest(run) && outputsOf(run).some((job) => job.result),
      ({ run }) => go(`/note/${run.id}`),
    ),
    button(
      "button",
      "Deliver again",
      (run) => caller.reviewer && canDeliverAgain(run),
      async () => accept(await call("POST", `${path}/deliver`)),
    ),
    button(
      "button",
      "Edit and run again",
      (run, request) => request && isAtRest(run) && fitsTheForm(run, request, config),
      ({ run }) => go(`/?from=${run.id}`),
    ),
    button(
      "button",
      "Replay",
      (run) =>
        isOwn && isAtRest(run) && jobsOf(run).every(isKept) && jobsOf(run).some((job) => job.receipt.output_sha256),
      async () => open(await create(`${path}/replay`)),
    ),
    button("button", "Download evidence", isAtRest, ({ run }) =>
      download(`${path}/evidence`, `evidence-${run.id}.json`),
    ),
    button(
      "button.danger",
      "Erase",
      (run) => isOwn && jobsOf(run).some(isKept),
      ({ run }) => askToErase(run, path),
    ),
  ];
  const update = () => {
    const { run, request } = current();
    // The dialog shows the case, and the stages that were left when it opened.
    const jobs = jobsOf(run)
      .map(({ id }) => id)
      .join();
    if (!request || !canResume(run) || jobs !== shownJobs) resuming?.close();
    shownJobs = jobs;
    for (const { element, applies } of buttons) {
      const hidden = !applies(run, request);
      if (hidden && element === document.activeElement) document.querySelector("h1").focus();
      element.hidden = hidden;
    }
  };
  return {
    element: h(
      "div.buttons",
      buttons.map(({ element }) => element),
      caller.auditor && current().run.jobs && h("a.button", { href: `#/access?workup=${current().run.id}` }, "Readers"),
    ),
    update,
  };
}

/** The first page takes a case, or with no stage file a bare prompt, which may have files. */
function fitsTheForm(run, request, config) {
  if (run.jobs) return config.takes_cases;
  const fields = ["stage", request.messages && isNote(request.messages) ? "messages" : "prompt"];
  return !config.takes_cases && Object.keys(request).every((name) => fields.includes(name));
}

function askToErase(run, path) {
  ask({
    title: `Erase ${nounOf(run)} ${short(run.id)}?`,
    content: [
      h("p", "Its input and output go for good, with every earlier revision and all that was made from it."),
      h("p.muted", "What has not ended is cancelled. The hashes of the text go too. The ledger keeps which stages ran, and records the erasure."),
    ],
    button: h("button.danger.primary", "Erase for good"),
    work: async () => {
      const { remains } = await call("DELETE", path);
      announce("Erased.");
      await show();
      if (remains.length) document.querySelector("main").prepend(note("warn", "A copy remains.", remains.join(" ")));
    },
  });
}
