// The dialog that resumes a work-up. The API keeps any field that is not sent, so the dialog shows them all for
// editing.

import { getJson, submitOnce } from "../core/api.js";
import { conversationOf } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { formDraft } from "../core/drafts.js";
import { remedyFor } from "../core/failure-remedies.js";
import { loadReleases } from "../core/releases.js";
import { isWithdrawn } from "../core/review.js";
import { resumeCount } from "../core/runs.js";
import { initialOptionValues, stageOptions } from "./stage-options.js";
import { caseText } from "./transcript.js";
import { field, noticeBox, openDialog, select } from "./widgets.js";

export function canResume(run) {
  if (!run.jobs || run.replay_of || run.jobs.some((job) => job.superseded_by)) return false;
  if (remedyFor(run)?.change === "case") return false;
  return ["failed", "cancelled"].includes(run.status) || (run.status === "succeeded" && run.remaining.length > 0);
}

/** Returns the dialog. `done` is given the resumed work-up. */
export async function askToResume(workup, request, config, done) {
  const remedy = remedyFor(workup);
  const release = workup.release && releaseChoice(workup.release, await loadReleases(), remedy?.change === "release");
  const { remaining } = workup;
  const stop = remaining.includes(workup.stages.at(-1)) ? workup.stages.at(-1) : remaining.at(-1);
  const { values, discard } = formDraft(`resume ${resumeCount(workup)}`, workup.id, initialOptionValues(stop, request));
  const fields =
    !isWithdrawn(workup) && stageOptions(config, remaining, values, { openFirst: !remedy, focusOn: remedy?.change });
  return openDialog({
    title: fields ? "Resume with new findings" : "Put it back for review?",
    content: [
      remedy && noticeBox("warn", "Unchanged, it would fail again.", remedy.advice),
      h(
        "p.muted",
        fields
          ? "Finished stages are kept. The rest get this case, and the text below as it stands."
          : "It will wait for a reviewer again.",
      ),
      h(
        "div.case",
        { tabindex: 0, role: "region", "aria-label": "Case to resume" },
        caseText(conversationOf(request.case, workup.jobs)),
      ),
      fields && fields.element,
      release &&
        field(
          "Release",
          release,
          "If you choose another, the earlier and later stages will have run on different releases.",
        ),
    ],
    button: h("button.primary", "Resume work-up"),
    work: async () => {
      const body = { ...(fields && fields.read()), ...(await defaultsOf(values.others.filter(({ kept }) => !kept))) };
      if (release?.value) body.release = release.value;
      const resumed = await submitOnce(`v1/workups/${workup.id}/resume`, body, resumeCount(workup));
      discard();
      done(resumed);
    },
  });
}

function releaseChoice(own, { ready }, mustChange) {
  const others = ready.filter((name) => name !== own).map((name) => [name, name]);
  const prompt = others.length ? "Choose another…" : "No other release is ready";
  if (mustChange) return Object.assign(select([["", prompt], ...others]), { required: true });
  return select([["", `Its own (${own}${ready.includes(own) ? "" : ", retired"})`], ...others]);
}

/** An option is cleared by giving it its default. */
async function defaultsOf(options) {
  if (!options.length) return {};
  const { properties } = (await getJson("openapi.json")).components.schemas.ResumeRequest;
  return Object.fromEntries(options.map(({ name }) => [name, properties[name].default ?? null]));
}
