// Keeps a job or a work-up current. It is read at intervals, since a person may act on it at any time.
// While it runs, its event stream adds the live text and says when to read it sooner.

import { ApiError, get } from "./api.js";
import { follow } from "./events.js";
import { poll } from "./poll.js";
import { show } from "./router.js";
import { hasEnded, jobsOf, pathOf } from "./stages.js";

export class Watcher {
  // `{text, reasoning}` so far, by job id. Text may come before its job has been read.
  streamed = new Map();
  #stream = null;
  // Reads are numbered, so that a slow answer never replaces a newer one.
  #asked = 0;
  #shown = 0;
  #events = 0;
  // By job id, as last shown. A new stream tells of every earlier question again, which is no reason to read.
  #statuses = new Map();

  /** `onchange` is given the run after each read, and may load what else it needs. `ontext` is given a job's id. */
  constructor(run, { onchange, ontext }, signal) {
    Object.assign(this, { path: `v1/${pathOf(run)}`, onchange, ontext, signal });
    this.#followWhileActive(run);
    poll(3, signal, () => this.#read().catch((error) => (error.status === 404 ? show() : Promise.reject(error))));
  }

  /** Reads it now. The next poll reports a failure. */
  refresh() {
    return this.#read().catch((error) => this.#report(error));
  }

  /** Shows the answer to an action, unless a read has overtaken it. Reads that are still out are older. */
  accept(run) {
    if (run.history?.length < this.#events) return;
    this.#show(run, ++this.#asked).catch((error) => this.#report(error));
  }

  async #read() {
    const asked = ++this.#asked;
    await this.#show(await get(this.path, this.signal), asked);
  }

  async #show(run, asked) {
    if (asked < this.#shown || this.signal.aborted) return;
    [this.#shown, this.#events] = [asked, run.history?.length];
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
    follow(`${this.path}/events`, handlers, AbortSignal.any([this.signal, stream.signal]))
      .catch((error) => this.#report(error))
      .finally(() => stream.abort());
  }

  #report(error) {
    if (!(error instanceof ApiError || this.signal.aborted)) reportError(error);
  }
}
