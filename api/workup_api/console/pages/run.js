// The page of one work-up or one job. Until it has ended, it follows the events and fills in. Then it keeps
// looking, since the text may be erased, or the work-up resumed, from elsewhere.

import { ApiError, get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { fill, h, refill } from "../core/dom.js";
import { follow } from "../core/events.js";
import { count, moment, short, words } from "../core/format.js";
import { discardDrafts } from "../core/drafts.js";
import { mediaIn } from "../core/media.js";
import { poll } from "../core/poll.js";
import { remedyFor } from "../core/remedies.js";
import { show } from "../core/router.js";
import { altered, hasEnded, isKept, jobsOf, lineupOf, nounOf, pathOf } from "../core/stages.js";
import { placesOf, reveal } from "../output/quotes.js";
import { actions } from "../parts/actions.js";
import { Gallery } from "../parts/gallery.js";
import { reviewNotes, statusPill } from "../parts/outcome.js";
import { receipt, receipts } from "../parts/receipt.js";
import { StageCard } from "../parts/stage.js";
import { jobTimeline, workupTimeline } from "../parts/timeline.js";
import { caseText, extraInputs, transcript } from "../parts/transcript.js";
import { verdict } from "../parts/verdict.js";
import { card, facts, heading, idLink, note, panel, problems } from "../parts/widgets.js";

export async function runPage(kind, { id, signal }) {
  const [run, caller] = await Promise.all([get(`v1/${kind}/${id}`, signal), loadCaller(signal)]);
  const view = new RunView(run, await lineupOf(run, signal), caller, signal);
  await view.loadRequest();
  if (!hasEnded(run)) view.follow();
  poll(3, signal, () => view.refresh().catch((error) => (error.status === 404 ? show() : Promise.reject(error))));
  return view.elements;
}

class RunView {
  #status = h("span");
  #about = h("span");
  #notes = h("div.slot", { role: "status" });
  #problems = problems();
  // A long case scrolls, which the keyboard can do only where it has focus.
  #case = h("div.case", { tabindex: 0, role: "region", "aria-label": "Text that was sent" });
  #aside = h("div.stack");
  #audit = h("div");
  #looked = new Set();
  // For each job whose input has been read: whether that had media.
  #hadMedia = new Map();
  #connected = true;
  #following = false;
  // What was sent, or the reason why it cannot be shown.
  #request = null;
  #unreadable = null;
  #quote;

  constructor(run, lineup, caller, signal) {
    Object.assign(this, { run, lineup, caller, signal });
    const quoting = { light: (quote) => this.#light(quote), turns: () => this.#request?.case ?? this.#request?.messages };
    const stage = (job, place) => new StageCard(job, lineup, run.jobs && place + 1, quoting);
    this.cards = new Map(jobsOf(run).map((job, place) => [job.id, stage(job, place)]));
    this.gallery = new Gallery(signal);
    this.actions = actions(() => ({ run: this.run, request: this.#request }), lineup, caller, this.#problems.guard);
    this.elements = [
      heading(`${words(nounOf(run))} ${short(run.id)}`, {
        beside: this.#status,
        below: this.#about,
        tools: this.actions.element,
      }),
      this.#problems.element,
      this.#notes,
      lineup.notice && note("warn", "Example model.", lineup.notice),
      h(
        "div.run",
        h(
          "div.stages",
          [...this.cards.values()].map((each) => each.element),
        ),
        h("div.stack", panel(run.jobs ? "Case" : "Request", this.#case), this.#aside),
      ),
      this.gallery.element,
      this.#audit,
    ];
    this.#update(run);
  }

  follow() {
    const handlers = {
      text: ({ job_id, text }) => this.cards.get(job_id).append(text),
      reasoning: ({ job_id, text }) => this.cards.get(job_id).think(text),
      reset: ({ job_id }) => this.cards.get(job_id).reset(),
      state: (job) => this.#update(withJob(this.run, job)),
      end: (run) => this.#update(run),
      connected: (connected) => {
        this.#connected = connected;
        this.#draw();
      },
    };
    this.#following = true;
    follow(`v1/${pathOf(this.run)}/events`, handlers, this.signal)
      .catch((error) => {
        if (!(error instanceof ApiError)) reportError(error);
        fill(this.#problems.element, note("bad", "This page has stopped streaming.", error.message));
      })
      .finally(() => (this.#following = false));
  }

  async refresh() {
    if (!this.#following) this.#update(await get(`v1/${pathOf(this.run)}`, this.signal));
    await this.loadRequest();
  }

  async loadRequest() {
    if (this.#request || !jobsOf(this.run).every(isKept) || this.#unreadable?.passing === false) return;
    try {
      this.#request = await get(`v1/${pathOf(this.run)}/request`, this.signal);
    } catch (error) {
      this.#unreadable = error;
    }
    this.#update(this.run);
  }

  #update(run) {
    this.run = run;
    if (!jobsOf(run).every(isKept)) {
      this.#request = null;
      this.gallery.clear();
      discardDrafts(run.id);
    }
    for (const job of jobsOf(run)) this.cards.get(job.id).setJob(job);
    // A hold takes the stages behind it out of the work-up.
    for (const [id, { element }] of this.cards) element.hidden = !jobsOf(run).some((job) => job.id === id);
    this.#draw();
  }

  /** Only the case scrolls to it. If the page did, the finding would move from under the mouse. */
  #light(quote) {
    this.#quote = quote;
    refill(this.#case, this.#requestText());
    const mark = this.#case.querySelector("mark.quote");
    if (mark) reveal(this.#case, mark);
  }

  #draw() {
    const { run, lineup } = this;
    const remedy = run.jobs && this.#request && !run.continued_by && !run.replay_of && remedyFor(run);
    this.actions.update();
    refill(this.#status, statusPill(run));
    refill(this.#about, about(run));
    refill(this.#case, this.#requestText());
    this.gallery.show(mediaIn(this.#request?.messages ?? this.#request?.case));
    this.#drawAudience();
    refill(
      this.#notes,
      !this.#connected && note("warn", "The connection broke.", "The work goes on, and this page will catch up."),
      verdict(run, lineup),
      reviewNotes(run),
      remedy && this.caller.controls(run) && note("plain", "What to do:", remedy.advice),
      run.engines_differ && note("warn", "Engines differ.", "These stages ran on workers that were not set up alike."),
    );
    if (run.jobs) {
      refill(this.#aside, card("Timeline", workupTimeline(run, lineup)));
      refill(this.#audit, panel("Receipts", receipts(run.jobs, lineup)));
    } else {
      refill(this.#aside, card("Timeline", jobTimeline(run)), card("Details", details(run)));
      refill(this.#audit, card("Receipt", receipt(run)));
    }
    for (const job of jobsOf(run)) this.#loadInput(job);
  }

  /** An ended stage is listed by what it was given, since the stage file may have changed. */
  #drawAudience() {
    const place = (job) => {
      if (this.#hadMedia.has(job.id)) return this.#hadMedia.get(job.id) ? "Given to" : "Not given to";
      if (hasEnded(job)) return !job.started_at && "Not given to";
      const sees = this.#request?.messages || (this.lineup.find(job.stage)?.sees_media ?? true);
      return sees ? "To be given to" : "Not given to";
    };
    const groups = Map.groupBy(jobsOf(this.run), place);
    const titles = (name) => (groups.get(name) ?? []).map((job) => this.lineup.title(job.stage));
    this.gallery.setStages(["Given to", "To be given to", "Not given to"].map((name) => [name, titles(name)]));
  }

  #requestText() {
    const { run, lineup } = this;
    const gone = jobsOf(run).find((job) => !isKept(job));
    const [first] = jobsOf(run);
    if (gone && gone !== first) {
      return h("p.nothing", `Some stages are ${gone.text_state}. The case is with job `, idLink("jobs", first.id), ".");
    }
    if (gone) return h("p.nothing", `${words(gone.text_state)}.`);
    if (!this.#request) return this.#unreadable && note("bad", "It cannot be shown.", this.#unreadable.message);
    const { case: given, messages, prompt, prompt_embeds, input, inputs = input ? { [run.stage]: input } : {} } = this.#request;
    const own = messages ?? prompt;
    const none = prompt_embeds ? "The prompt was given as embeddings." : "It has no case or prompt of its own.";
    const from = (...sources) => placesOf(this.#quote).filter(({ source }) => sources.includes(source));
    return [
      given ? caseText(given, from("case")) : own ? transcript(own, { places: from("prompt", "messages") }) : h("p.nothing", none),
      extraInputs(Object.entries(inputs).map(([stage, text]) => [lineup.title(stage), text, from(`inputs.${stage}`)])),
    ];
  }

  /** What the model was given. */
  async #loadInput(job) {
    if (!hasEnded(job) || !(job.started_at || job.amends) || !isKept(job) || altered(job) || this.#looked.has(job.id)) return;
    this.#looked.add(job.id);
    // The outputs stand without it, and the shell says when the API is down.
    const evidence = await get(`v1/jobs/${job.id}/evidence`, this.signal).catch(() => null);
    const request = evidence?.jobs[0].request;
    if (!request) return;
    this.cards.get(job.id).setRequest(request);
    const media = mediaIn(request.messages);
    this.#hadMedia.set(job.id, media.length > 0);
    // A later stage's own request has no case, and so no files.
    if (!this.run.jobs && isKept(this.run)) this.gallery.show(media);
    this.#drawAudience();
  }
}

/** A work-up's final status comes with the stream's end. */
function withJob(run, job) {
  if (!run.jobs) return job;
  const jobs = run.jobs.map((each) => (each.id === job.id ? job : each));
  return { ...run, jobs, status: jobs.some((each) => each.started_at) ? "running" : "queued" };
}

function about(run) {
  const list = run.jobs ? "workups" : "jobs";
  const filter = (name) => [`${name} `, h("a", { href: `#/${list}?${name}=${run[name]}` }, run[name])];
  const parts = [
    `Submitted ${moment(run.created_at)}`,
    run.owner !== "default" && `by ${run.owner}`,
    run.group && filter("group"),
    run.release && filter("release"),
    run.chain && `chain ${run.chain}`,
    run.resumes && ["resumes ", idLink("workups", run.resumes)],
    run.workup_id && ["part of work-up ", idLink("workups", run.workup_id)],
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
