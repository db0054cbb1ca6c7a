// Keeps a job or a work-up up to date. It polls even after the run has ended, because a person may act on it.
// While the run is active, its event stream supplies the live text and triggers earlier reads.

import { ApiError, getJson } from "./api.js";
import { followEvents } from "./event-stream.js";
import { poll } from "./poll.js";
import { renderPage } from "./router.js";
import { hasEnded, jobsOf, runPath } from "./runs.js";

export class RunWatcher {
  // The streamed `{text, reasoning}` so far, by job id. Text may arrive before its job has been read.
  streamed = new Map();
  #stream = null;
  // Reads are numbered, so that a slow answer never replaces a newer one.
  #lastReadStarted = 0;
  #lastReadShown = 0;
  #historyLength = 0;
  // The last shown status of each job. A new stream repeats every earlier job's state, which must not trigger reads.
  #statuses = new Map();

  /** `onchange` is given the run after each read, and may load what else it needs. `ontext` is given a job's id. */
  constructor(run, { onchange, ontext }, signal) {
    Object.assign(this, { path: `v1/${runPath(run)}`, onchange, ontext, signal });
    this.#followWhileActive(run);
    poll(3, signal, () => this.#read().catch((error) => (error.status === 404 ? renderPage() : Promise.reject(error))));
  }

  /** Reads the run now. If that fails, the next poll reports it. */
  refresh() {
    return this.#read().catch((error) => this.#report(error));
  }

  /** Shows the run that an action returned, unless a newer one is already shown. Reads still in flight are ignored. */
  accept(run) {
    if (run.history?.length < this.#historyLength) return;
    this.#show(run, ++this.#lastReadStarted).catch((error) => this.#report(error));
  }

  async #read() {
    const asked = ++this.#lastReadStarted;
    await this.#show(await getJson(this.path, this.signal), asked);
  }

  async #show(run, asked) {
    if (asked < this.#lastReadShown || this.signal.aborted) return;
    [this.#lastReadShown, this.#historyLength] = [asked, run.history?.length];
    this.#followWhileActive(run);
    await this.onchange(run);
  }

  #followWhileActive(run) {
    this.#statuses = new Map(jobsOf(run).map(({ id, status }) => [id, status]));
    if (hasEnded(run)) {
      this.#stream?.abort();
      return this.streamed.clear();
    }
    if (this.#stream && !this.#stream.signal.aborted) return;
    const stream = (this.#stream = new AbortController());
    const add =
      (part) =>
      ({ job_id, text }) => {
        if (!this.streamed.has(job_id)) this.streamed.set(job_id, { text: "", reasoning: "" });
        this.streamed.get(job_id)[part] += text;
        this.ontext(job_id);
      };
    const handlers = {
      text: add("text"),
      reasoning: add("reasoning"),
      reset: ({ job_id }) => (this.streamed.delete(job_id), this.ontext(job_id)),
      state: ({ id, status }) => this.#statuses.get(id) !== status && this.refresh(),
      end: () => this.refresh(),
    };
    // A new stream starts from the beginning of each text.
    this.streamed.clear();
    followEvents(`${this.path}/events`, handlers, AbortSignal.any([this.signal, stream.signal]))
      .catch((error) => this.#report(error))
      .finally(() => stream.abort());
  }

  #report(error) {
    if (!(error instanceof ApiError || this.signal.aborted)) reportError(error);
  }
}
