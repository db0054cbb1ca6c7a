// What can be done to a job or a work-up. Only the buttons that apply, and that this key may use, are shown.

import { download, requestJson, submitOnce } from "../core/api.js";
import { awaitsAnswer, awaitsFindings } from "../core/conversation.js";
import { announce, h } from "../core/dom.js";
import { shortId } from "../core/format.js";
import { isTextWithFiles } from "../core/media.js";
import { awaitsReview, jobsWithOutput, nextReviewPath } from "../core/review.js";
import { navigate, renderPage } from "../core/router.js";
import { hasEnded, hasText, jobsOf, runNoun, runPath } from "../core/runs.js";
import { canDeliverAgain } from "./delivery-notice.js";
import { askToResume, canResume } from "./resume-dialog.js";
import { noticeBox, openDialog } from "./widgets.js";

// An open interview does not count as ended. Otherwise buttons would appear and disappear between questions, and move
// the chat while the patient is using it.
const isIdle = (run) => hasEnded(run) && !awaitsAnswer(run);

/** `current` returns the latest `run`, and its `request` if that is readable. `accept` shows an action's response. */
export function runActions(current, accept, config, caller, guard) {
  const path = `v1/${runPath(current().run)}`;
  const open = (run) => navigate(`/${runPath(run)}`);
  const isOwn = caller.controls(current().run);
  let resuming, shownJobs;
  const cancel = async () => accept(await requestJson("POST", `${path}/cancel`));
  const resumed = (workup) => {
    // The button that opened the dialog is about to be removed, so the focus moves to the heading.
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
      (run) => caller.reviewer && awaitsReview(run),
      async ({ run }) => navigate(await nextReviewPath(run)),
    ),
    button("button", "Withdraw from review", (run) => isOwn && awaitsReview(run), cancel),
    button(
      "button.primary",
      "Resume",
      (run, request) => isOwn && request && canResume(run),
      async ({ run, request }) => (resuming = await askToResume(run, request, config, resumed)),
    ),
    button(
      "button",
      "Note to print",
      (run) => run.jobs && isIdle(run) && jobsWithOutput(run).some((job) => job.result),
      ({ run }) => navigate(`/note/${run.id}`),
    ),
    button(
      "button",
      "Deliver again",
      (run) => caller.reviewer && canDeliverAgain(run),
      async () => accept(await requestJson("POST", `${path}/deliver`)),
    ),
    button(
      "button",
      "Edit and run again",
      (run, request) => request && isIdle(run) && canCopyToNewPage(run, request, config),
      ({ run }) => navigate(`/?from=${run.id}`),
    ),
    button(
      "button",
      "Replay",
      (run) =>
        isOwn && isIdle(run) && jobsOf(run).every(hasText) && jobsOf(run).some((job) => job.receipt.output_sha256),
      async () => open(await submitOnce(`${path}/replay`)),
    ),
    button("button", "Download evidence", isIdle, ({ run }) => download(`${path}/evidence`, `evidence-${run.id}.json`)),
    button(
      "button.danger",
      "Erase",
      (run) => isOwn && jobsOf(run).some(hasText),
      ({ run }) => askToErase(run, path),
    ),
  ];
  const update = () => {
    const { run, request } = current();
    // The resume dialog shows the case and the remaining stages, so it closes when either is out of date.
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

/** The New page takes a case, or a bare prompt with optional files if there is no stage file. */
function canCopyToNewPage(run, request, config) {
  if (run.jobs) return config.takes_cases;
  const fields = ["stage", request.messages && isTextWithFiles(request.messages) ? "messages" : "prompt"];
  return !config.takes_cases && Object.keys(request).every((name) => fields.includes(name));
}

function askToErase(run, path) {
  openDialog({
    title: `Erase ${runNoun(run)} ${shortId(run.id)}?`,
    content: [
      h("p", "This permanently erases its input and output, every earlier revision, and everything made from it."),
      h(
        "p.muted",
        "Unfinished jobs are cancelled. The hashes of the text are erased too. The ledger keeps which stages ran, and records the erasure.",
      ),
    ],
    button: h("button.danger.primary", "Erase permanently"),
    work: async () => {
      const { remains } = await requestJson("DELETE", path);
      announce("Erased.");
      await renderPage();
      if (remains.length)
        document.querySelector("main").prepend(noticeBox("warn", "A copy remains.", remains.join(" ")));
    },
  });
}
