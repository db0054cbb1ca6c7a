// The first page: paste or pick a case, and run it.

import { call, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { go } from "../core/router.js";
import { loadLineup } from "../core/stages.js";
import { plan } from "../parts/plan.js";
import { readInterview, writeInterview } from "../parts/transcript.js";
import { card, field, heading, note, problems, segments, select, textArea } from "../parts/widgets.js";

const PLACEHOLDERS = {
  Text: "Paste or type the case.",
  Interview: "Clinician: What brings you in?\nPatient: …\n\nBegin each turn with its speaker.",
};
// The form outlasts a look at another page, in memory alone, until it is sent or the stages change.
let draft = null;

export async function newPage({ signal }) {
  const [lineup, examples] = await Promise.all([loadLineup(signal), get("console/examples.json", signal)]);
  if (!lineup.takes_cases) return promptPage(lineup);
  const stages = JSON.stringify(lineup.stages);
  if (draft?.stages !== stages) draft = { stages, form: caseForm(lineup, examples.items) };
  return [
    heading("New work-up", { below: "A case goes through the stages in order, and each output gets a receipt." }),
    lineup.notice && note("warn", "Example model.", lineup.notice),
    draft.form,
  ];
}

function caseForm(lineup, examples) {
  const area = textArea({ rows: 14, required: true, "aria-label": "Case", placeholder: PLACEHOLDERS.Text });
  let kind = "Text";
  const kinds = segments("Form of the case", Object.keys(PLACEHOLDERS), (chosen) => {
    area.placeholder = PLACEHOLDERS[(kind = chosen)];
  });
  const fields = plan(lineup, lineup.chain);

  const pick = (example) => {
    const isText = typeof example.case === "string";
    kinds.choose(isText ? "Text" : "Interview");
    area.value = isText ? example.case : writeInterview(example.case);
    fields.setInputs(example.inputs);
  };
  // The examples are medical, so a chain for another field goes without them.
  const offers = examples
    .filter((example) => Object.keys(example.inputs).every((stage) => lineup.chain.includes(stage)))
    .map((example) =>
      h("button.chip", { type: "button", onclick: () => pick(example) }, words(example.name.replaceAll("-", " "))),
    );

  const { element: problem, guard } = problems();
  const run = async () => {
    const body = { ...fields.read(), case: kind === "Text" ? area.value : readInterview(area.value) };
    const workup = await call("POST", "v1/workups", { body });
    draft = null;
    go(`/workups/${workup.id}`, body.case);
  };
  return h(
    "form.compose",
    { onsubmit: guard(run) },
    h(
      "section.card",
      h("header", h("h2", "Case"), kinds.element),
      h("div.body", area, offers.length > 0 && h("div.examples", h("span.muted", "Or pick an example:"), offers)),
    ),
    card("Stages", fields.element, problem, h("button.primary.large", "Run work-up")),
  );
}

/** Adapters with no stage file take whole prompts, one stage at a time. */
function promptPage(lineup) {
  const names = [...lineup.stages.filter((stage) => stage.available).map((stage) => stage.name), "base"];
  const stage = select(names.map((name) => [name, lineup.title(name)]));
  const prompt = textArea({ rows: 12, required: true });
  const { element: problem, guard } = problems();
  const run = async () => {
    const job = await call("POST", "v1/jobs", { body: { stage: stage.value, prompt: prompt.value } });
    go(`/jobs/${job.id}`);
  };
  const button = h("div.buttons", h("button.primary", "Run job"));
  return [
    heading("New job"),
    note("plain", "There is no stage file.", "To run whole work-ups, write one with ", h("code", "workup init"), "."),
    h("form", { onsubmit: guard(run) }, card("Job", field("Stage", stage), field("Prompt", prompt), problem, button)),
  ];
}
