// The end of a review: what was changed and why, and the buttons that amend and sign.

import { call, create } from "../core/api.js";
import { announce, fill, h } from "../core/dom.js";
import { listed, short } from "../core/format.js";
import { pathAfter } from "../core/review.js";
import { go } from "../core/router.js";
import { card, field, note, problems, textArea } from "./widgets.js";

let signed = null;

/** Said once, on the page that follows a signature. */
export function lastSigned() {
  const id = signed;
  signed = null;
  return id && note("good", `You signed ${short(id)}.`, h("a", { href: `#/note/${id}` }, "Open its note"));
}

export function decision(run, lineup, correction) {
  const { element: problem, guard } = problems();
  const changes = h("div.changes", { role: "region", "aria-label": "Your changes" });
  const reason = textArea({ rows: 2, maxlength: 2000, oninput: () => keep() });
  reason.value = correction.read()?.reason ?? "";
  const why = field("Reason", reason, "It is kept with the amendment, and erased with it.");
  const meaning = h("p.hint");
  // What is signed: this work-up, until a correction has made a new one.
  let current = run;
  let editor, release;

  const keep = () =>
    correction.write(editor.isChanged && { stage: editor.job.stage, text: editor.text, reason: reason.value });
  const amend = async () => {
    const body = { stage: editor.job.stage, text: editor.text, reason: reason.value, release };
    if (current !== run) return;
    current = await create(`v1/workups/${run.id}/amend`, body).catch((error) => {
      if (editor.showRefusal(error)) error.message = "The correction does not fit. The fields say why.";
      throw error;
    });
    correction.write();
    editor.element.inert = reason.readOnly = true;
  };
  const sign = async () => {
    if (editor.isChanged) await amend();
    const seen = current.jobs.map((job) => job.receipt.output_sha256);
    await call("POST", `v1/workups/${current.id}/sign`, { body: { seen, release } });
    announce("Signed.");
    signed = current.id;
    go(await pathAfter(run).catch(() => "/review"));
  };
  const save = async () => {
    await amend();
    go(`/review/${current.id}`);
  };
  const retired = h("div.slot");
  const act = (work) =>
    guard(() =>
      work().catch(async (error) => {
        if (error.code === "release_gone") await offerLiveRelease();
        throw error;
      }),
    );
  const offerLiveRelease = async () => {
    const live = (await call("GET", "v1/releases")).default;
    const box = h("input", { type: "checkbox", onchange: () => (release = box.checked ? live : undefined) });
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
    why.hidden = undo.hidden = saveButton.hidden = !isChanged;
    signButton.hidden = reruns || run.status !== "succeeded" || (!isChanged && run.review?.state === "signed");
    fill(signButton, isChanged ? "Save and sign" : "Sign");
    fill(saveButton, reruns ? "Save and run the later stages" : "Save");
    fill(
      meaning,
      reruns && `${titles(later)} will run again on your correction. You can sign once you have read the result.`,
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
