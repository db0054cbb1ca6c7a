// The page of one work-up or one job, for both its submitter and reviewers. It updates itself.

import { getJson, sleep } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { conversationOf, openInterviewStage } from "../core/conversation.js";
import { displayName } from "../core/display-names.js";
import { h, updateChildren } from "../core/dom.js";
import { discardDrafts } from "../core/drafts.js";
import { remedyFor } from "../core/failure-remedies.js";
import { formatCount, formatDateTime, humanize, shortId } from "../core/format.js";
import { mediaIn } from "../core/media.js";
import { RunWatcher } from "../core/run-watcher.js";
import { hasEnded, hasText, isTextAltered, jobsByStage, jobsOf, resumeCount, runNoun, runPath } from "../core/runs.js";
import { loadStageConfigOfRun } from "../core/stage-config.js";
import { CardList } from "../components/card-list.js";
import { CaseViewer } from "../components/case-viewer.js";
import { deliveryNotice } from "../components/delivery-notice.js";
import { Gallery } from "../components/gallery.js";
import { HistoryList } from "../components/history-list.js";
import { patientBanner } from "../components/patient.js";
import { receiptDetails, receiptsTable } from "../components/receipt.js";
import { replayResult } from "../components/replay-result.js";
import { ReviewPanel } from "../components/review-panel.js";
import { runActions } from "../components/run-actions.js";
import { reviewNotices, statusBadges } from "../components/run-status.js";
import { jobTimeline, workupTimeline } from "../components/timeline.js";
import { card, detailsList, errorArea, heading, idLink, noticeBox, panel } from "../components/widgets.js";

export async function runPage(kind, { id, signal }) {
  const [run, caller] = await Promise.all([getJson(`v1/${kind}/${id}`, signal), loadCaller(signal)]);
  // An imported work-up can also be found by its earlier ids.
  if (run.id !== id && !signal.aborted) history.replaceState(history.state, "", `#/${runPath(run)}`);
  const view = new RunView(run, await loadStageConfigOfRun(run, signal), caller, signal);
  await view.update(run);
  // A reviewer's form needs its stage's input. Large files make that slow, so the page waits for one second at most.
  await Promise.race([view.inputsRead(), sleep(1)]);
  return view.elements;
}

class RunView {
  #status = h("span");
  #about = h("span");
  #notes = h("div.slot", { role: "status" });
  #problems = errorArea();
  #timeline = h("div");
  #details = h("div");
  #receipts = h("div");
  #cards;
  // The request, or the error that prevented reading it. A resume changes the request, so it is read again after each.
  #request = null;
  #requestError = null;
  #requestRevision;
  // Each job's model input, and the promise of each read that has started, by job id.
  #inputs = new Map();
  #inputReads = new Map();
  // A cache of the request with its interviews and letters. `parts` are the values that it was computed from.
  #caseCache = { parts: [] };

  constructor(run, config, caller, signal) {
    Object.assign(this, { run, config, caller, signal, release: run.release });
    this.caseViewer = new CaseViewer(config, signal);
    this.gallery = new Gallery(signal);
    const ontext = (id) => this.#cards.stream(id);
    this.watcher = new RunWatcher(run, { onchange: (now) => this.update(now), ontext }, signal);
    const accept = (answer) => (this.reviewPanel ?? this.watcher).accept(answer);
    this.#cards = new CardList({
      ...{ config, caller, signal, accept, caseViewer: this.caseViewer },
      refresh: () => this.watcher.refresh(),
      streamed: (id) => this.watcher.streamed.get(id),
      contextOf: (job) => this.#contextOf(job),
    });
    if (run.jobs) {
      this.reviewPanel = new ReviewPanel(run, caller, config, this.#cards.outputs, this.watcher);
      this.history = new HistoryList(config, signal);
    }
    const current = () => ({ run: this.run, request: this.#request });
    this.actions = runActions(current, accept, config, caller, this.#problems.guard);
    const title = `${humanize(runNoun(run))} ${shortId(run.id)}`;
    const record = run.jobs ? card("What happened", this.history.element) : card("Details", this.#details);
    this.elements = [
      heading(title, { beside: this.#status, below: this.#about, tools: this.actions.element }),
      this.#problems.element,
      this.#notes,
      config.notice && noticeBox("warn", "Example model.", config.notice),
      h(
        "div.run",
        panel(run.jobs ? "Case" : "Request", this.caseViewer.element),
        h("div.stack", this.#cards.element, this.reviewPanel?.element),
      ),
      this.gallery.element,
      h("div.halves", record, card("Timeline", this.#timeline)),
      run.jobs ? panel("Receipts", this.#receipts) : card("Receipt", this.#receipts),
    ];
  }

  async update(run) {
    this.run = run;
    const kept = jobsOf(run)
      .filter(hasText)
      .map(({ id }) => id);
    for (const id of this.#inputs.keys()) if (!kept.includes(id)) this.#inputs.delete(id);
    if (kept.length < jobsOf(run).length) {
      this.#request = null;
      this.gallery.clear();
      discardDrafts(run.id);
    }
    this.#draw();
    // Each question's input repeats the case and its files, so later questions' inputs are read only for an amendment.
    for (const { jobs } of jobsByStage(run)) for (const job of jobs[0]?.turn ? [jobs[0]] : jobs) this.#loadInput(job);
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
    Object.assign(this.config, await loadStageConfigOfRun(run, this.signal));
    this.release = run.release;
  }

  async #loadRequest() {
    const revision = resumeCount(this.run);
    const isReadable = () => jobsOf(this.run).every(hasText);
    if (revision === this.#requestRevision || !isReadable()) return;
    this.#requestRevision = revision;
    try {
      const request = await getJson(`v1/${runPath(this.run)}/request`, this.signal);
      if (revision === this.#requestRevision && isReadable()) this.#request = request;
    } catch (error) {
      [this.#request, this.#requestError] = [null, error];
      if (error.isTransient) this.#requestRevision = undefined;
    }
  }

  #loadInput(job) {
    if (!hasEnded(job) || !(job.started_at || job.amends) || !hasText(job) || isTextAltered(job)) return;
    const read = async () => {
      try {
        const { request } = await getJson(`v1/jobs/${job.id}/input`, this.signal);
        if (request && jobsOf(this.run).some((each) => each.id === job.id && hasText(each)))
          this.#inputs.set(job.id, request);
      } catch (error) {
        // The outputs can be shown without the input, and the next refresh retries.
        if (error.isTransient) this.#inputReads.delete(job.id);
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

  /**
   * The case with its finished interviews. It returns the same object until something changes. An interview that is
   * still open appears only in its chat.
   */
  #wholeCase() {
    const open = openInterviewStage(this.run);
    const answered = (this.run.jobs ?? []).filter((job) => job.answer && job.stage !== open);
    const parts = [this.#request, this.#letters(), answered.map(({ id, status }) => id + status).join()];
    if (parts.some((part, place) => part !== this.#caseCache.parts[place]))
      this.#caseCache = { parts, request: this.#caseAfter(answered) };
    return this.#caseCache.request;
  }

  #draw() {
    if (this.signal.aborted) return;
    const { run, config } = this;
    const remedy = run.jobs && this.#request && run.status === "failed" && !run.replay_of && remedyFor(run);
    this.actions.update();
    updateChildren(this.#status, statusBadges(run));
    updateChildren(this.#about, runSubtitle(run));
    updateChildren(
      this.#notes,
      patientBanner(run),
      replayResult(run, config),
      reviewNotices(run, config),
      deliveryNotice(run),
      remedy && this.caller.controls(run) && noticeBox("plain", "What to do:", remedy.advice),
      run.engines_differ &&
        noticeBox("warn", "Engines differ.", "These stages ran on workers that were not set up alike."),
    );
    this.caseViewer.show(this.#wholeCase(), run.stage, this.#whyNoRequest());
    this.#cards.update(run, this.#request, this.#inputs);
    this.#drawFiles();
    this.reviewPanel?.update(run);
    this.history?.update(run);
    updateChildren(this.#timeline, run.jobs ? workupTimeline(run, config) : jobTimeline(run));
    updateChildren(this.#receipts, run.jobs ? receiptsTable(run.jobs, config) : receiptDetails(run));
    if (!run.jobs) updateChildren(this.#details, jobDetails(run));
  }

  /** A stage that has ended is listed by its actual input, because the stage file may have changed since. */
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
    const groups = Map.groupBy(jobsByStage(run), place);
    const titles = (name) => (groups.get(name) ?? []).map(({ stage }) => config.title(stage));
    this.gallery.setStages(["Given to", "To be given to", "Not given to"].map((name) => [name, titles(name)]));
  }

  #whyNoRequest() {
    const [first] = jobsOf(this.run);
    const gone = jobsOf(this.run).find((job) => !hasText(job));
    if (gone && gone !== first)
      return h("p.nothing", `Some stages are ${gone.text_state}. The case is with job `, idLink("jobs", first.id), ".");
    if (gone) return h("p.nothing", `${humanize(gone.text_state)}.`);
    return this.#requestError && noticeBox("bad", "It cannot be shown.", this.#requestError.message);
  }
}

function runSubtitle(run) {
  const list = run.jobs ? "workups" : "jobs";
  const filter = (name) => [`${name} `, h("a", { href: `#/${list}?${name}=${run[name]}` }, run[name])];
  const parts = [
    `Submitted ${formatDateTime(run.created_at)}`,
    run.owner !== "default" && `by ${displayName(run.owner)}`,
    run.group && filter("group"),
    run.release && filter("release"),
    run.chain && `chain ${run.chain}`,
    run.workup_id && ["part of work-up ", idLink("workups", run.workup_id)],
    run.expires_at && `text kept until ${formatDateTime(run.expires_at)}`,
  ];
  return parts.filter(Boolean).map((part, place) => [place > 0 && " · ", part]);
}

function jobDetails(job) {
  return detailsList(
    ["Id", h("code.hash", job.id)],
    ["Stage", h("code", job.stage)],
    ["Priority", humanize(job.priority)],
    ["Attempts", job.attempts],
    ["Worker", job.worker],
    ["Input", job.result && formatCount(job.result.prompt_tokens, "token")],
    ["Metadata", job.metadata && h("code", JSON.stringify(job.metadata))],
  );
}
