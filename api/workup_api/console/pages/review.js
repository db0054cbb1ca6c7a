// One work-up under review: its case beside its outputs, of which one at a time is a form.

import { get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { correctionOf, discardDrafts } from "../core/drafts.js";
import { short } from "../core/format.js";
import { mediaIn } from "../core/media.js";
import { poll } from "../core/poll.js";
import { isWaiting, pathAfter, whyItWaits } from "../core/review.js";
import { go, show } from "../core/router.js";
import { cutValues, hasEnded, isKept, lineupOf } from "../core/stages.js";
import { layOut } from "../output/document.js";
import { readJson } from "../output/json.js";
import { watchQuotes } from "../output/quotes.js";
import { decision, lastSignature } from "../parts/decision.js";
import { Editor } from "../parts/editor.js";
import { excerptPopup, excerptsOf } from "../parts/excerpts.js";
import { Gallery } from "../parts/gallery.js";
import { caveats, reviewNotes, statusPill } from "../parts/outcome.js";
import { Source } from "../parts/source.js";
import { empty, heading, note, panel, problems } from "../parts/widgets.js";

export async function reviewPage({ id, signal }) {
  const read = () => get(`v1/workups/${id}`, signal);
  const [run, caller] = await Promise.all([read(), loadCaller(signal)]);
  const { element: problem, guard } = problems();
  const whole = h("a.button", { href: `#/workups/${id}` }, "Open the work-up");
  const skip = h("button", { onclick: guard(async () => go(await pathAfter(run))) }, "Next");
  const head = heading(`Review ${short(id)}`, {
    beside: statusPill(run),
    below: [`From ${run.owner}`, run.group && ` · group ${run.group}`, run.release && ` · release ${run.release}`],
    tools: h("div.buttons", whole, skip),
  });
  const notes = h("div.slot", { role: "status" }, about(run));
  // Edits stay on the page when someone else gets there first. They go when the text does.
  poll(hasEnded(run) ? 3 : 1, signal, async () => {
    const now = await read();
    if (hasEnded(now) !== hasEnded(run) || now.jobs.every(isKept) !== run.jobs.every(isKept)) return show();
    if (now.review?.state !== run.review?.state && notes.dataset.state !== (notes.dataset.state = now.review?.state))
      fill(notes, about(now));
  });
  if (!run.jobs.every(isKept)) discardDrafts(id);
  const obstacle = obstacleTo(run, caller.reviewer);
  if (obstacle) return [head, problem, notes, empty(obstacle)];
  const desk = await deskOf(run, correctionOf(id, caller.name), signal);
  return [head, lastSignature(run), problem, notes, desk];
}

const about = (run) =>
  isWaiting(run) ? note("warn", "It waits for you,", `since ${whyItWaits(run)}.`) : reviewNotes(run);

function obstacleTo(run, reviewer) {
  if (!reviewer) return "Amending and signing need a reviewer's key.";
  if (!hasEnded(run)) return "Its stages are running. They will be shown here when they have ended.";
  if (run.replay_of) return "This is a replay. Review its original.";
  if (!run.jobs.every(isKept)) return "Its text has expired or was erased, so it cannot be reviewed.";
  return run.jobs[0].result ? null : "It has no output to review.";
}

async function deskOf(run, correction, signal) {
  const written = run.jobs.filter((job) => job.result);
  // Each stage is held to the schema and the sources that it ran with.
  const askedOf = async (job) => (await get(`v1/jobs/${job.id}/evidence`, signal)).jobs[0].request;
  const [lineup, request, ...asked] = await Promise.all([
    lineupOf(run, signal),
    get(`v1/workups/${run.id}/request`, signal),
    ...written.map(askedOf),
  ]);
  const source = new Source(request, lineup, signal);
  const gallery = new Gallery(signal);
  gallery.show(mediaIn(request.case));
  const stages = h("div.stack");
  const footer = decision(run, lineup, correction, signal);

  const draw = (stage) => {
    const card = (job, place) => {
      const title = lineup.title(job.stage);
      const header = [h("span.step", place + 1), h("h2", title)];
      const body = h("div.body", caveats(job));
      const quoteAt = (pointer) => job.result.quotes?.find(({ path }) => path === pointer);
      const excerpts = (quote) => excerptsOf(quote, asked[place].sources ?? [], request.case);
      const popup = excerptPopup(body, (pointer) => excerpts(quoteAt(pointer)));
      if (job.stage === stage) {
        const saved = correction.read();
        const tools = { source, excerpts, release: job.release, onchange: () => footer.update() };
        const editor = new Editor(job, asked[place], saved?.stage === stage ? saved.text : job.result.text, tools);
        header.push(editor.views);
        body.append(editor.element);
        footer.setEditor(editor);
      } else if (job.result) {
        const onclick = () => footer.mayLeave() && draw(job.stage).querySelector("form :is(textarea, select, input)")?.focus();
        header.push(h("button.quiet", { onclick, "aria-label": `Correct ${title}` }, "Correct"));
        body.append(noteOf(job, asked[place]));
        watchQuotes(body, (pointer) => source.light(quoteAt(pointer)));
      }
      return h("section.card", { "aria-label": title }, h("header", header), body, popup.element);
    };
    return fill(stages, run.jobs.map(card), footer.element);
  };
  draw(correction.read()?.stage ?? written.at(-1).stage);
  return [
    lineup.notice && note("warn", "Example model.", lineup.notice),
    h("div.desk", panel("Case", source.element), stages),
    gallery.element,
  ];
}

function noteOf(job, { format, json_schema }) {
  const { result } = job;
  const value = format === "json" ? readJson(`${result.text} `) : undefined;
  return layOut(value === undefined ? result.text : value, json_schema && JSON.parse(json_schema), cutValues(job), result);
}
