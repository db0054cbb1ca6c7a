// The page of one work-up or one job. Until it has ended, it follows the events and fills in.

import { ApiError, get } from "../core/api.js";
import { fill, h, refill } from "../core/dom.js";
import { follow } from "../core/events.js";
import { count, moment, short, words } from "../core/format.js";
import { hasEnded, jobsOf, loadLineup, nounOf, pathOf } from "../core/stages.js";
import { actions } from "../parts/actions.js";
import { statusPill } from "../parts/outcome.js";
import { receipt, receipts } from "../parts/receipt.js";
import { StageCard } from "../parts/stage.js";
import { jobTimeline, workupTimeline } from "../parts/timeline.js";
import { caseText } from "../parts/transcript.js";
import { verdict } from "../parts/verdict.js";
import { card, facts, heading, idLink, note, panel, problems } from "../parts/widgets.js";

export async function runPage(kind, { id, handover, signal }) {
  const [run, lineup] = await Promise.all([get(`v1/${kind}/${id}`, signal), loadLineup(signal)]);
  const view = new RunView(run, lineup, handover, signal);
  if (!hasEnded(run)) view.follow();
  return view.elements;
}

class RunView {
  #status = h("span");
  #notes = h("div.slot", { role: "status" });
  #problems = problems();
  // A long case scrolls, which the keyboard can do only where it has focus.
  #case = h("div.case", { tabindex: 0, role: "region", "aria-label": "Text of the case" });
  #aside = h("div.stack");
  #audit = h("div");
  #looked = new Set();
  #connected = true;

  /** `given` is the case, if this tab has just sent it. Otherwise it comes with the first stage's evidence. */
  constructor(run, lineup, given, signal) {
    Object.assign(this, { run, lineup, given, signal });
    this.cards = new Map(jobsOf(run).map((job, place) => [job.id, new StageCard(job, lineup, run.jobs && place + 1)]));
    this.actions = actions(() => this.run, lineup, this.#problems.guard);
    this.elements = [
      heading(`${words(nounOf(run))} ${short(run.id)}`, {
        beside: this.#status,
        below: about(run),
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
        h("div.stack", run.jobs && panel("Case", this.#case), this.#aside),
      ),
      this.#audit,
    ];
    this.#draw();
  }

  follow() {
    const handlers = {
      text: ({ job_id, text }) => this.cards.get(job_id).append(text),
      reset: ({ job_id }) => this.cards.get(job_id).reset(),
      state: (job) => this.#update(withJob(this.run, job)),
      end: (run) => this.#update(run),
      connected: (connected) => {
        this.#connected = connected;
        this.#draw();
      },
    };
    follow(`v1/${pathOf(this.run)}/events`, handlers, this.signal).catch((error) => {
      if (!(error instanceof ApiError)) reportError(error);
      fill(this.#problems.element, note("bad", "This page has stopped updating.", error.message));
    });
  }

  #update(run) {
    this.run = run;
    for (const job of jobsOf(run)) this.cards.get(job.id).setJob(job);
    this.#draw();
  }

  #draw() {
    const { run, lineup } = this;
    this.actions.update();
    fill(this.#status, statusPill(run));
    refill(
      this.#notes,
      !this.#connected && note("warn", "The connection broke.", "The work goes on, and this page will catch up."),
      verdict(run, lineup),
      run.engines_differ && note("warn", "Engines differ.", "These stages ran on workers that were not set up alike."),
    );
    if (run.jobs) {
      refill(this.#case, this.#caseText());
      refill(this.#aside, card("Timeline", workupTimeline(run, lineup)));
      refill(this.#audit, panel("Receipts", receipts(run.jobs, lineup)));
    } else {
      refill(this.#aside, card("Timeline", jobTimeline(run)), card("Details", details(run)));
      refill(this.#audit, card("Receipt", receipt(run)));
    }
    for (const job of jobsOf(run)) this.#loadRequest(job);
  }

  #caseText() {
    const [first] = this.run.jobs;
    if (first.text_state !== "kept") return h("p.nothing", `${words(first.text_state)}.`);
    if (this.given) return caseText(this.given);
    return h("p.nothing", "The case is shown once the first stage has run.");
  }

  async #loadRequest(job) {
    if (!hasEnded(job) || !job.started_at || job.text_state !== "kept" || this.#looked.has(job.id)) return;
    this.#looked.add(job.id);
    // The outputs stand without it, and the shell says when the API is down.
    const evidence = await get(`v1/jobs/${job.id}/evidence`, this.signal).catch(() => null);
    const request = evidence?.jobs[0].request;
    if (!request) return;
    this.cards.get(job.id).setRequest(request);
    if (job.id === this.run.jobs?.[0].id) this.given ??= request.messages;
    this.#draw();
  }
}

/** A work-up's final status comes with the stream's end. */
function withJob(run, job) {
  if (!run.jobs) return job;
  const jobs = run.jobs.map((each) => (each.id === job.id ? job : each));
  return { ...run, jobs, status: jobs.some((each) => each.started_at) ? "running" : "queued" };
}

function about(run) {
  const parts = [
    `Submitted ${moment(run.created_at)}`,
    run.owner !== "default" && `by ${run.owner}`,
    run.group && ["group ", h("a", { href: `#/${run.jobs ? "workups" : "jobs"}?group=${run.group}` }, run.group)],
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
