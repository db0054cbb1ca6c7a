// The end of a review: what was changed and why, and the buttons that amend and sign.
//
// What is signed is what is on screen. So nothing can be edited while a request is out, and once a correction is stored,
// the page gives way to that of the corrected work-up, whether or not the signature follows.

import { call, create } from "../core/api.js";
import { announce, fill, h } from "../core/dom.js";
import { listed, short } from "../core/format.js";
import { pathAfter } from "../core/review.js";
import { go } from "../core/router.js";
import { card, field, note, problems, textArea } from "./widgets.js";

let outcome = null;

/** How the last signature went. It is said once, on the page that follows, which may be that of a `run`. */
export function lastSignature(run) {
  const { id, error } = outcome ?? {};
  outcome = null;
  if (!id) return null;
  if (!error) return note("good", `You signed ${short(id)}.`, h("a", { href: `#/note/${id}` }, "Open its note"));
  // Only the answer was lost, and the page says who signed.
  if (run?.id === id && run.review.state === "signed") return null;
  return note("bad", `Your correction is saved as ${short(id)}, but your signature was not confirmed.`, error.message);
}

export function decision(run, lineup, correction, signal) {
  const { element: problem, guard } = problems();
  const changes = h("div.changes", { role: "region", "aria-label": "Your changes" });
  const reason = textArea({ rows: 2, maxlength: 2000, oninput: () => keep() });
  reason.value = correction.read()?.reason ?? "";
  const why = field("Reason", reason, "It is kept with the amendment, and erased with it.");
  const meaning = h("p.hint");
  const isLatest = !run.continued_by && run.review?.state !== "superseded";
  const isSigned = run.review?.state === "signed";
  let editor, release;

  const keep = () =>
    correction.write(editor.isChanged && { stage: editor.job.stage, text: editor.text, reason: reason.value });
  const amend = async () => {
    const body = { stage: editor.job.stage, text: editor.text, reason: reason.value, release };
    const amended = await create(`v1/workups/${run.id}/amend`, body);
    correction.write();
    return amended;
  };
  // Each of these two resolves with the path of the next page.
  const save = async () => `/review/${(await amend()).id}`;
  const sign = async () => {
    const { id, jobs } = editor.isChanged ? await amend() : run;
    const seen = jobs.map((job) => job.receipt.output_sha256);
    try {
      await call("POST", `v1/workups/${id}/sign`, { body: { seen, release } });
    } catch (error) {
      if (id === run.id) throw error;
      outcome = { id, error };
      return `/review/${id}`;
    }
    announce("Signed.");
    outcome = { id };
    return pathAfter(run).catch(() => "/review");
  };
  const retired = h("div.slot");
  const act = (work) =>
    guard(async () => {
      const [desk, pressed] = [problem.closest(".desk"), document.activeElement];
      desk.inert = true;
      try {
        const path = await work();
        // Back must not lead to the output that a correction has replaced.
        if (!signal.aborted) go(path, { replace: editor.isChanged });
      } catch (error) {
        desk.inert = false;
        pressed.focus();
        if (editor.showRefusal(error)) error.message = "The correction does not fit. The fields say why.";
        if (error.code === "release_gone") await offerLiveRelease();
        throw error;
      }
    });
  const offerLiveRelease = async () => {
    const live = (await call("GET", "v1/releases")).default;
    const box = h("input", { type: "checkbox", onchange: () => (release = box.checked ? live : undefined) });
    release = undefined;
    fill(retired, h("label.option", box, `Go on with the live release, ${live}`));
  };
  const [signButton, saveButton] = [h("button.primary", { onclick: act(sign) }), h("button", { onclick: act(save) })];
  const undo = h("button", { onclick: () => editor.reset() }, "Undo all");

  const update = () => {
    const { isChanged, job } = editor;
    const titles = (names) => listed(names.map(lineup.title));
    const later = run.jobs.slice(run.jobs.indexOf(job) + 1).map(({ stage }) => stage);
    const remaining = run.review?.remaining ?? [];
    const reruns = isChanged && later.length > 0;
    fill(changes, isChanged ? editor.changes() : h("p.nothing", "You have changed nothing."));
    if (!isChanged && document.activeElement === undo) signButton.focus();
    why.hidden = undo.hidden = !isChanged;
    saveButton.hidden = !isChanged || !isLatest;
    signButton.hidden = reruns || !isLatest || run.status !== "succeeded" || (!isChanged && isSigned);
    fill(signButton, isChanged ? "Save and sign" : "Sign");
    fill(saveButton, reruns ? "Save and run the later stages" : "Save");
    fill(
      meaning,
      !isLatest && "Only the latest work-up of a case can be corrected or signed.",
      isLatest && reruns && `${titles(later)} will run again on your correction. You can sign once you have read the result.`,
      !signButton.hidden && `You sign ${titles(run.jobs.map(({ stage }) => stage))}, as shown here.`,
      !signButton.hidden && remaining.length > 0 && ` ${titles(remaining)} will then run.`,
    );
    keep();
  };
  const buttons = h("div.buttons", signButton, saveButton, undo);
  return {
    element: card("Your changes", changes, why, meaning, problem, retired, buttons),
    update,
    setEditor: (given) => ((editor = given), update()),
    mayLeave: () => {
      if (!editor.isChanged) return true;
      fill(problem, note("warn", "One stage at a time.", "Save or undo these changes first."));
      saveButton.focus();
    },
  };
}
