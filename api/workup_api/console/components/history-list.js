// A work-up's history: who did what and when. An event that replaced outputs opens to show them.

import { getJson } from "../core/api.js";
import { displayName } from "../core/display-names.js";
import { h, setChildren, updateChildren } from "../core/dom.js";
import { formatDateTime } from "../core/format.js";
import { describeHoldReasons } from "../core/review.js";
import { hasText } from "../core/runs.js";
import { jobTitle, jobTitles } from "../core/stage-jobs.js";
import { revisionDiff } from "./revision-diff.js";
import { outputNotices } from "./run-status.js";
import { renderJobOutput } from "./stage-card.js";
import { idLink, noticeBox } from "./widgets.js";

/** One event as a sentence. */
export function describeEvent({ kind, by, stage, turn, index, jobs, reasons, release }, workup, config) {
  const title = stage && jobTitle({ stage, turn, index }, config);
  const who = displayName(by) ?? "Workup";
  const on = release ? ` on release ${release}` : "";
  const signed = () => {
    const current = workup.jobs.filter(({ id }) => jobs.includes(id));
    if (!current.length) return `${who} signed text that has since been replaced.`;
    return `${who} signed ${jobTitles(current, workup.jobs, config)}${current.length < jobs.length ? ", and text that has since been replaced" : ""}.`;
  };
  const sentences = {
    submission: () => `${who} submitted it${on}.`,
    answer: () => `${who} sent the answer to question ${turn}.`,
    interview_end: () => (by ? `${who} ended the interview.` : "The interview ended."),
    hold: () => `Held for review. ${describeHoldReasons({ waiting_for: { stage, reasons } }, config)}`,
    amendment: () => `${who} amended ${title}${turn ? " for the dataset" : ""}.`,
    signature: signed,
    rejection: () => `${who} rejected it.`,
    resume: () => `${who} resumed it${on}.`,
    failure: () => `${title} failed.`,
    cancellation: () => `${who} cancelled it.`,
    erasure: () => `${who} erased its text.`,
    expiry: () => "Its text expired.",
  };
  return sentences[kind]();
}

export class HistoryList {
  element = h("ol.history");
  #rows = [];

  constructor(config, signal) {
    Object.assign(this, { config, signal });
  }

  /** The history only grows, so each event keeps its row, and an open one stays open. */
  update(workup) {
    workup.history.forEach((event, place) => {
      const row = (this.#rows[place] ??= this.#addRow(event));
      updateChildren(
        row.summary,
        h("p", describeEvent(event, workup, this.config)),
        event.reason && h("blockquote", { dir: "auto" }, event.reason),
        h("small.muted", formatDateTime(event.at), event.ledger_seq && ` · ledger entry ${event.ledger_seq}`),
      );
    });
    if (!workup.jobs.some(hasText)) this.#rows.forEach(({ revisions }) => revisions && setChildren(revisions));
  }

  /** Reads the open revisions again, since they may have been erased. */
  async refresh() {
    await Promise.all(this.#rows.map(({ load }) => load?.()));
  }

  #addRow(event) {
    const summary = h("div");
    if (!["amendment", "resume"].includes(event.kind) || !event.jobs.length) {
      this.element.append(h("li", summary));
      return { summary };
    }
    const revisions = h("div.stack");
    const load = async () => {
      const content = details.open && (await this.#revisions(event).catch(loadErrorNotice));
      updateChildren(revisions, details.open && content);
    };
    const details = h("details.more", { ontoggle: load }, h("summary", "What it replaced"), revisions);
    this.element.append(h("li", summary, details));
    return { summary, revisions, load };
  }

  async #revisions({ kind, job_id, jobs }) {
    const read = (id) => getJson(`v1/jobs/${id}`, this.signal);
    const [amendment, ...replaced] = await Promise.all([kind === "amendment" && read(job_id), ...jobs.map(read)]);
    const revision = (job, place) => {
      const [title, schema] = [jobTitle(job, this.config), this.config.find(job.stage)?.schema];
      const isCompared = place === 0 && job.result && amendment.result;
      return h(
        "section.revision",
        { "aria-label": `Earlier ${title}` },
        h("h3", `Earlier ${title} `, idLink("jobs", job.id)),
        outputNotices(job),
        job.turn && job.result && h("p.speaker", "Model's question"),
        job.result && renderJobOutput(job, schema),
        job.answer && [h("p.speaker", "Patient's answer"), h("blockquote", { dir: "auto" }, job.answer)],
        isCompared && [h("h3", "The amendment"), revisionDiff(job.result.text, amendment.result.text, schema)],
      );
    };
    return replaced.map(revision);
  }
}

const loadErrorNotice = ({ message }) => noticeBox("bad", "It cannot be shown.", message);
