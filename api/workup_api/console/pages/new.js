// The first page: paste or pick a case, and run it. With `?from=ID`, it starts from what was sent for that run.

import { create, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { bind, discardDrafts, draftOf } from "../core/drafts.js";
import { mediaIn, textOf, withMedia } from "../core/media.js";
import { poll } from "../core/poll.js";
import { go, show } from "../core/router.js";
import { isKept, jobsOf, loadStageConfig } from "../core/stages.js";
import { caseForm, caseValues } from "../parts/case.js";
import { choices } from "../parts/choices.js";
import { picker } from "../parts/picker.js";
import { onReplaced, shelf } from "../parts/shelf.js";
import { card, field, heading, idLink, note, problems, select, textArea } from "../parts/widgets.js";

export async function newPage({ query, signal }) {
  const source = query.get("from");
  const [live, examples] = await Promise.all([loadStageConfig(signal), get("console/examples.json", signal)]);
  const kind = live.takes_cases ? "workups" : "jobs";
  const request = source ? await readSource(kind, source, signal) : undefined;
  const { config, tools, notes } = await choices(live, query, request, signal);
  const copy = source && note("plain", "A copy of", idLink(kind, source), ". It runs, and is erased, on its own.");
  if (!config.takes_cases) return promptPage(config, source, request, [notes, copy], tools, signal);

  const { values, discard } = draftOf("case", source, caseValues(request, config));
  // Where to stop was chosen for one chain, and means nothing in another.
  if (values.chain.join() !== config.chain.join()) Object.assign(values, { chain: config.chain, stop: null });
  const done = (workup) => {
    discard();
    // A case that was set aside for this one has still not been run.
    draftOf("case", source, caseValues(request, config)).values.aside.push(...values.aside.filter(({ kind }) => kind));
    go(`/workups/${workup.id}`);
  };
  return [
    heading("New work-up", {
      below: "A case goes through the stages in order, and each output gets a receipt.",
      tools,
    }),
    notes,
    config.notice && note("warn", "Example model.", config.notice),
    copy,
    caseForm(config, examples.items, values, signal, done),
  ];
}

/** The copy goes when its source is erased. */
async function readSource(kind, id, signal) {
  const path = `v1/${kind}/${encodeURIComponent(id)}`;
  const request = await get(`${path}/request`, signal).catch((error) => {
    if (error.code === "text_gone") discardDrafts(id);
    throw error;
  });
  poll(3, signal, async () => jobsOf(await get(path, signal)).every(isKept) || show());
  return request;
}

/** Adapters with no stage file take whole prompts, one stage at a time. */
function promptPage(config, source, request, copy, tools, signal) {
  const names = [...config.stages.filter((stage) => stage.available).map((stage) => stage.name), "base"];
  const { messages, ...sent } = request ?? { stage: names[0] };
  const start = { stage: "hpi", prompt: messages ? textOf(messages[0]) : "", media: mediaIn(messages), ...sent };
  const { values, discard } = draftOf("prompt", source, { ...start, aside: [] });
  const stage = bind(select(names.map((name) => [name, config.title(name)])), values, "stage");
  const prompt = bind(textArea({ rows: 12 }), values, "prompt");
  const files = picker(config, values.media, prompt, signal);
  const replaceFiles = (reason, others = []) => {
    const media = values.media.splice(0, Infinity, ...others);
    if (media.length) aside.put({ reason, inputs: {}, media });
    files.draw();
  };
  const aside = shelf(values.aside, ({ media }) => replaceFiles("The other files are set aside.", media));
  onReplaced(prompt, () => replaceFiles("The files are set aside, since their prompt was replaced."));
  stage.required = true;
  const { element: problem, guard } = problems();
  const run = async () => {
    await files.ready();
    const asked = values.media.length ? { messages: withMedia(prompt.value, values.media) } : { prompt: prompt.value };
    const job = await create("v1/jobs", { stage: stage.value, ...asked, release: config.named });
    discard();
    go(`/jobs/${job.id}`);
  };
  const fields = [field("Stage", stage), field("Prompt", prompt), files.element, aside.element];
  const button = h("div.buttons", h("button.primary", "Run job"));
  return [
    heading("New job", { tools }),
    note("plain", "There is no stage file.", "To run whole work-ups, write one with ", h("code", "workup init"), "."),
    copy,
    h("form", { onsubmit: guard(run) }, card("Job", fields, problem, button)),
  ];
}
