// The dialog that resumes a work-up. The API keeps whatever it is not given, so this shows all of that, to be changed.

import { create, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { draftOf } from "../core/drafts.js";
import { loadReleases } from "../core/releases.js";
import { remedyFor } from "../core/remedies.js";
import { hasEnded } from "../core/stages.js";
import { plan, planValues } from "./plan.js";
import { caseText } from "./transcript.js";
import { ask, field, note, select } from "./widgets.js";

export function canResume(run, lineup) {
  if (!run.jobs || !hasEnded(run) || run.replay_of) return false;
  if (["needed", "superseded"].includes(run.review?.state)) return false;
  return remedyFor(run)?.change !== "case" && ahead(run, lineup).length > 0;
}

/** The stages after the last that succeeded. */
function ahead(workup, { chain }) {
  const stopped = workup.jobs.findIndex((job) => job.status !== "succeeded");
  const done = stopped < 0 ? workup.jobs : workup.jobs.slice(0, stopped);
  return chain.slice(chain.indexOf(done.at(-1)?.stage) + 1);
}

/** Returns the dialog. `open` is given the new work-up. */
export async function askToResume(workup, request, lineup, open) {
  const remedy = remedyFor(workup);
  const release = workup.release && releaseChoice(workup.release, await loadReleases(), remedy?.change === "release");
  const stages = ahead(workup, lineup);
  const stop = workup.status === "succeeded" ? stages.at(-1) : workup.jobs.at(-1).stage;
  const { values, discard } = draftOf("resume", workup.id, planValues(stop, request));
  const fields = plan(lineup, stages, values, { openFirst: !remedy, focusOn: remedy?.change });
  return ask({
    title: "Resume with new findings",
    content: [
      remedy && note("warn", "Unchanged, it would fail again.", remedy.advice),
      h("p.muted", "Finished stages are kept. The rest get this case, and the text below as it stands."),
      h("div.case", { tabindex: 0, role: "region", "aria-label": "Case to resume" }, caseText(request.case)),
      fields.element,
      release && field("Release", release, "With another, its earlier and later stages are of different releases."),
    ],
    button: h("button.primary", "Resume work-up"),
    work: async () => {
      const body = { ...fields.read(), ...(await defaultsOf(values.others.filter(({ kept }) => !kept))) };
      if (release?.value) body.release = release.value;
      const resumed = await create(`v1/workups/${workup.id}/resume`, body);
      discard();
      open(resumed);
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
  const { properties } = (await get("openapi.json")).components.schemas.ResumeRequest;
  return Object.fromEntries(options.map(({ name }) => [name, properties[name].default ?? null]));
}
