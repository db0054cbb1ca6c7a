// The page of one work-up or one job, for its submitter and for reviewers alike. It is always current.

import { get, pause } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { conversationOf, openInterview } from "../core/conversation.js";
import { h, refill } from "../core/dom.js";
import { discardDrafts } from "../core/drafts.js";
import { count, moment, short, words } from "../core/format.js";
import { mediaIn } from "../core/media.js";
import { shownName } from "../core/names.js";
import { remedyFor } from "../core/remedies.js";
import {
  altered,
  hasEnded,
  isKept,
  jobsOf,
  nounOf,
  pathOf,
  resumeCount,
  stageConfigOf,
  stepsOf,
} from "../core/stages.js";
import { Watcher } from "../core/watch.js";
import { actions } from "../parts/actions.js";
import { Cards } from "../parts/cards.js";
import { Decision } from "../parts/decision.js";
import { deliveryNote } from "../parts/delivery.js";
import { Gallery } from "../parts/gallery.js";
import { History } from "../parts/history.js";
import { standing, statusPill } from "../parts/outcome.js";
import { patientBanner } from "../parts/patient.js";
import { receipt, receipts } from "../parts/receipt.js";
import { Source } from "../parts/source.js";
import { jobTimeline, workupTimeline } from "../parts/timeline.js";
import { verdict } from "../parts/verdict.js";
import { card, facts, heading, idLink, note, panel, problems } from "../parts/widgets.js";

export async function runPage(kind, { id, signal }) {
  const [run, caller] = await Promise.all([get(`v1/${kind}/${id}`, signal), loadCaller(signal)]);
  // An imported work-up also answers to the ids that it had before.
  if (run.id !== id && !signal.aborted) history.replaceState(history.state, "", `#/${pathOf(run)}`);
  const view = new RunView(run, await stageConfigOf(run, signal), caller, signal);
  await view.update(run);
  // A reviewer's form needs its stage's input. Large files make that slow, and the outputs can be read meanwhile.
  await Promise.race([view.inputsRead(), pause(1)]);
  return view.elements;
}

class RunView {
  #status = h("span");
  #about = h("span");
  #notes = h("div.slot", { role: "status" });
  #problems = problems();
  #timeline = h("div");
  #details = h("div");
  #receipts = h("div");
  #cards;
  // What was sent, or the reason why it cannot be shown. A resume changes it, so it is read once for each.
  #request = null;
  #unreadable = null;
  #requestRevision;
  // What each job's model was given, by the job's id, and the reads that are out or done.
  #inputs = new Map();
  #inputReads = new Map();
  // The request with its interviews and letters, and what that was made from.
  #shown = { parts: [] };

  constructor(run, config, caller, signal) {
    Object.assign(this, { run, config, caller, signal, release: run.release });
    this.source = new Source(config, signal);
    this.gallery = new Gallery(signal);
    const ontext = (id) => this.#cards.stream(id);
    this.watcher = new Watcher(run, { onchange: (now) => this.update(now), ontext }, signal);
    const accept = (answer) => (this.decision ?? this.watcher).accept(answer);
    this.#cards = new Cards({
      ...{ config, caller, signal, accept, source: this.source },
      refresh: () => this.watcher.refresh(),
      streamed: (id) => this.watcher.streamed.get(id),
      contextOf: (job) => this.#contextOf(job),
    });
    if (run.jobs) {
      this.decision = new Decision(run, caller, config, this.#cards.outputs, this.watcher);
      this.history = new History(config, signal);
    }
    const current = () => ({ run: this.run, request: this.#request });
    this.actions = actions(current, accept, config, caller, this.#problems.guard);
    const title = `${words(nounOf(run))} ${short(run.id)}`;
    const record = run.jobs ? card("What happened", this.history.element) : card("Details", this.#details);
    this.elements = [
      heading(title, { beside: this.#status, below: this.#about, tools: this.actions.element }),
      this.#problems.element,
      this.#notes,
      config.notice && note("warn", "Example model.", config.notice),
      h(
        "div.run",
        panel(run.jobs ? "Case" : "Request", this.source.element),
        h("div.stack", this.#cards.element, this.decision?.element),
      ),
      this.gallery.element,
      h("div.halves", record, card("Timeline", this.#timeline)),
      run.jobs ? panel("Receipts", this.#receipts) : card("Receipt", this.#receipts),
    ];
  }

  async update(run) {
    this.run = run;
    const kept = jobsOf(run)
      .filter(isKept)
      .map(({ id }) => id);
    for (const id of this.#inputs.keys()) if (!kept.includes(id)) this.#inputs.delete(id);
    if (kept.length < jobsOf(run).length) {
      this.#request = null;
      this.gallery.clear();
      discardDrafts(run.id);
    }
    this.#draw();
    // Each question's input repeats the case and its files, so the later ones are read only to be corrected.
    for (const { jobs } of stepsOf(run)) for (const job of jobs[0]?.turn ? [jobs[0]] : jobs) this.#loadInput(job);
    await Promise.all([this.#loadConfig(), this.#loadRequest(), this.history?.refresh()]);
    this.#draw();
  }

  inputsRead() {
    return Promise.all(this.#inputReads.values());
  }

  /** A resume or a signature may move a work-up to another release. */
  async #loadConfig() {
    const { run } = this;
    if (run.release === this.release) return;
    Object.assign(this.config, await stageConfigOf(run, this.signal));
    this.release = run.release;
  }

  async #loadRequest() {
    const revision = resumeCount(this.run);
    const isReadable = () => jobsOf(this.run).every(isKept);
    if (revision === this.#requestRevision || !isReadable()) return;
    this.#requestRevision = revision;
    try {
      const request = await get(`v1/${pathOf(this.run)}/request`, this.signal);
      if (revision === this.#requestRevision && isReadable()) this.#request = request;
    } catch (error) {
      [this.#request, this.#unreadable] = [null, error];
      if (error.passing) this.#requestRevision = undefined;
    }
  }

  #loadInput(job) {
    if (!hasEnded(job) || !(job.started_at || job.amends) || !isKept(job) || altered(job)) return;
    const read = async () => {
      try {
        const { request } = await get(`v1/jobs/${job.id}/input`, this.signal);
        if (request && jobsOf(this.run).some((each) => each.id === job.id && isKept(each)))
          this.#inputs.set(job.id, request);
      } catch (error) {
        // The outputs stand without it, and the next refresh asks again.
        if (error.passing) this.#inputReads.delete(job.id);
      }
      this.#draw();
    };
    if (!this.#inputReads.has(job.id)) this.#inputReads.set(job.id, read());
  }

  /** The `request` that this job ran, and the case as it is `shown` up to that job. */
  async #contextOf(job) {
    this.#loadInput(job);
    await this.#inputReads.get(job.id);
    const before = this.run.jobs.slice(
      0,
      this.run.jobs.findIndex(({ id }) => id === job.id),
    );
    return { request: this.#inputs.get(job.id), shown: this.#caseAfter(before) };
  }

  #caseAfter(jobs) {
    const request = this.#request;
    return (
      request && { ...request, case: request.case && conversationOf(request.case, jobs), letters: this.#letters() }
    );
  }

  #letters() {
    return [...this.#inputs.values()].find(({ letters }) => letters)?.letters;
  }

  /** It stays the same object until it changes. An interview joins it at its end, and until then is in its chat. */
  #wholeCase() {
    const open = openInterview(this.run);
    const answered = (this.run.jobs ?? []).filter((job) => job.answer && job.stage !== open);
    const parts = [this.#request, this.#letters(), answered.map(({ id, status }) => id + status).join()];
    if (parts.some((part, place) => part !== this.#shown.parts[place]))
      this.#shown = { parts, request: this.#caseAfter(answered) };
    return this.#shown.request;
  }

  #draw() {
    if (this.signal.aborted) return;
    const { run, config } = this;
    const remedy = run.jobs && this.#request && run.status === "failed" && !run.replay_of && remedyFor(run);
    this.actions.update();
    refill(this.#status, statusPill(run));
    refill(this.#about, about(run));
    refill(
      this.#notes,
      patientBanner(run),
      verdict(run, config),
      standing(run, config),
      deliveryNote(run),
      remedy && this.caller.controls(run) && note("plain", "What to do:", remedy.advice),
      run.engines_differ && note("warn", "Engines differ.", "These stages ran on workers that were not set up alike."),
    );
    this.source.show(this.#wholeCase(), run.stage, this.#whyNoRequest());
    this.#cards.update(run, this.#request, this.#inputs);
    this.#drawFiles();
    this.decision?.update(run);
    this.history?.update(run);
    refill(this.#timeline, run.jobs ? workupTimeline(run, config) : jobTimeline(run));
    refill(this.#receipts, run.jobs ? receipts(run.jobs, config) : receipt(run));
    if (!run.jobs) refill(this.#details, details(run));
  }

  /** An ended stage is listed by what it was given, since the stage file may have changed. */
  #drawFiles() {
    const { run, config } = this;
    const mediaOf = (job) => mediaIn(this.#inputs.get(job.id)?.messages);
    const sent = mediaIn(this.#request?.messages ?? this.#request?.case);
    // A later stage's own request has no case, and so no files.
    this.gallery.show(sent.length || run.jobs ? sent : mediaOf(run));
    if (this.gallery.element.hidden) return;
    const place = ({ stage, jobs: [job] }) => {
      const input = this.#inputs.get(job?.id);
      if (input) return mediaOf(job).length || input.letters ? "Given to" : "Not given to";
      if (run.skipped?.includes(stage)) return "Not given to";
      if (job ? hasEnded(job) : hasEnded(run) && !run.waiting_for) return !job?.started_at && "Not given to";
      return this.#request?.messages || (config.find(stage)?.sees_media ?? true) ? "To be given to" : "Not given to";
    };
    const groups = Map.groupBy(stepsOf(run), place);
    const titles = (name) => (groups.get(name) ?? []).map(({ stage }) => config.title(stage));
    this.gallery.setStages(["Given to", "To be given to", "Not given to"].map((name) => [name, titles(name)]));
  }

  #whyNoRequest() {
    const [first] = jobsOf(this.run);
    const gone = jobsOf(this.run).find((job) => !isKept(job));
    if (gone && gone !== first)
      return h("p.nothing", `Some stages are ${gone.text_state}. The case is with job `, idLink("jobs", first.id), ".");
    if (gone) return h("p.nothing", `${words(gone.text_state)}.`);
    return this.#unreadable && note("bad", "It cannot be shown.", this.#unreadable.message);
  }
}

function about(run) {
  const list = run.jobs ? "workups" : "jobs";
  const filter = (name) => [`${name} `, h("a", { href: `#/${list}?${name}=${run[name]}` }, run[name])];
  const parts = [
    `Submitted ${moment(run.created_at)}`,
    run.owner !== "default" && `by ${shownName(run.owner)}`,
    run.group && filter("group"),
    run.release && filter("release"),
    run.chain && `chain ${run.chain}`,
    run.workup_id && ["part of work-up ", idLink("workups", run.workup_id)],
    run.expires_at && `text kept until ${moment(run.expires_at)}`,
  ];
  return parts.filter(Boolean).map((part, place) => [place > 0 && " · ", part]);
}

function details(job) {
  return facts(
    ["Id", h("code.hash", job.id)],
    ["Stage", h("code", job.stage)],
    ["Priority", words(job.priority)],
    ["Attempts", job.attempts],
    ["Worker", job.worker],
    ["Input", job.result && count(job.result.prompt_tokens, "token")],
    ["Metadata", job.metadata && h("code", JSON.stringify(job.metadata))],
  );
}
