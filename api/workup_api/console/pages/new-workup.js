// The first page: paste or pick a case, and run it. With `?from=ID`, it starts from what was sent for that run.

import { getJson, submitOnce } from "../core/api.js";
import { h } from "../core/dom.js";
import { bindControl, discardDrafts, formDraft } from "../core/drafts.js";
import { mediaIn, textOf, withMedia } from "../core/media.js";
import { poll } from "../core/poll.js";
import { navigate, renderPage } from "../core/router.js";
import { hasText, jobsOf } from "../core/runs.js";
import { loadStageConfig } from "../core/stage-config.js";
import { caseForm, initialCaseValues } from "../components/case-form.js";
import { filePicker } from "../components/file-picker.js";
import { releaseSelector } from "../components/release-selector.js";
import { onTextReplaced, setAsideList } from "../components/set-aside-list.js";
import { card, errorArea, field, heading, idLink, noticeBox, select, textArea } from "../components/widgets.js";

export async function newWorkupPage({ query, signal }) {
  const source = query.get("from");
  const [defaultConfig, examples] = await Promise.all([
    loadStageConfig(signal),
    getJson("console/examples.json", signal),
  ]);
  const kind = defaultConfig.takes_cases ? "workups" : "jobs";
  const request = source ? await loadRequestToCopy(kind, source, signal) : undefined;
  const { config, tools, notes } = await releaseSelector(defaultConfig, query, request, signal);
  const copy =
    source &&
    noticeBox(
      "plain",
      "A copy of",
      idLink(kind, source),
      ". It is a separate record: erasing one does not erase the other.",
    );
  if (!config.takes_cases) return promptPage(config, source, request, [notes, copy], tools, signal);

  const { values, discard } = formDraft("case", source, initialCaseValues(request, config));
  // The "Stop after" choice belongs to one stage chain, so it is reset when the chain changes.
  if (values.chain.join() !== config.chain.join()) Object.assign(values, { chain: config.chain, stop: null });
  const done = (workup) => {
    discard();
    // A case that was set aside has not been run yet, so it carries over to the next draft.
    formDraft("case", source, initialCaseValues(request, config)).values.aside.push(
      ...values.aside.filter(({ kind }) => kind),
    );
    navigate(`/workups/${workup.id}`);
  };
  return [
    heading("New work-up", {
      below: "A case goes through the stages in order, and each output gets a receipt.",
      tools,
    }),
    notes,
    config.notice && noticeBox("warn", "Example model.", config.notice),
    copy,
    caseForm(config, examples.items, values, signal, done),
  ];
}

/** Reads the request to copy, and removes the copy from the page if its source is erased. */
async function loadRequestToCopy(kind, id, signal) {
  const path = `v1/${kind}/${encodeURIComponent(id)}`;
  const request = await getJson(`${path}/request`, signal).catch((error) => {
    if (error.code === "text_gone") discardDrafts(id);
    throw error;
  });
  poll(3, signal, async () => jobsOf(await getJson(path, signal)).every(hasText) || renderPage());
  return request;
}

/** The form for a server without a stage file, where each job takes a whole prompt for one stage. */
function promptPage(config, source, request, copy, tools, signal) {
  const names = [...config.stages.filter((stage) => stage.available).map((stage) => stage.name), "base"];
  const { messages, ...sent } = request ?? { stage: names[0] };
  const start = { stage: "hpi", prompt: messages ? textOf(messages[0]) : "", media: mediaIn(messages), ...sent };
  const { values, discard } = formDraft("prompt", source, { ...start, aside: [] });
  const stage = bindControl(select(names.map((name) => [name, config.title(name)])), values, "stage");
  const prompt = bindControl(textArea({ rows: 12 }), values, "prompt");
  const files = filePicker(config, values.media, prompt, signal);
  const replaceFiles = (reason, others = []) => {
    const media = values.media.splice(0, Infinity, ...others);
    if (media.length) aside.put({ reason, inputs: {}, media });
    files.draw();
  };
  const aside = setAsideList(values.aside, ({ media }) => replaceFiles("The other files are set aside.", media));
  onTextReplaced(prompt, () => replaceFiles("The files are set aside, since their prompt was replaced."));
  stage.required = true;
  const { element: problem, guard } = errorArea();
  const run = async () => {
    await files.ready();
    const asked = values.media.length ? { messages: withMedia(prompt.value, values.media) } : { prompt: prompt.value };
    const job = await submitOnce("v1/jobs", { stage: stage.value, ...asked, release: config.named });
    discard();
    navigate(`/jobs/${job.id}`);
  };
  const fields = [field("Stage", stage), field("Prompt", prompt), files.element, aside.element];
  const button = h("div.buttons", h("button.primary", "Run job"));
  return [
    heading("New job", { tools }),
    noticeBox(
      "plain",
      "There is no stage file.",
      "To run whole work-ups, write one with ",
      h("code", "workup init"),
      ".",
    ),
    copy,
    h("form", { onsubmit: guard(run) }, card("Job", fields, problem, button)),
  ];
}
