// The lists of work-ups and of jobs: newest first, filtered, a page at a time, and kept fresh.

import { get, poll } from "../core/api.js";
import { announce, fill, h, refill } from "../core/dom.js";
import { between, count, duration, moment, words } from "../core/format.js";
import { STATUSES, hasEnded, jobsOf, loadLineup } from "../core/stages.js";
import { nameOf, statusPill, toneOf } from "../parts/outcome.js";
import { pager } from "../parts/pager.js";
import { groupInput } from "../parts/plan.js";
import { empty, field, heading, idLink, note, select, table } from "../parts/widgets.js";

const PAGE = 20;

export async function workupsPage(visit) {
  const lineup = await loadLineup(visit.signal);
  const progress = ({ jobs }) => {
    const said = jobs.map((job) => `${lineup.title(job.stage)}: ${nameOf(job)}`).join(", ");
    return h(
      "span.progress",
      { role: "img", "aria-label": said, title: said },
      jobs.map((job) => h(`i.${toneOf(job)}`)),
    );
  };
  const columns = { "Work-up": (run) => idLink("workups", run.id), Status: statusPill, Stages: progress };
  return list("workups", "work-up", visit, columns, { status: statusFilter(STATUSES.slice(1)) });
}

export async function jobsPage(visit) {
  const lineup = await loadLineup(visit.signal);
  const columns = {
    Job: (job) => idLink("jobs", job.id),
    Status: (job) => [statusPill(job), job.queue_position && h("small.muted", ` no. ${job.queue_position}`)],
    Stage: (job) => lineup.title(job.stage),
  };
  const stages = [...lineup.stages.map(({ name }) => name), "base"].map((name) => [name, lineup.title(name)]);
  return list("jobs", "job", visit, columns, {
    status: statusFilter(STATUSES),
    stage: select([["", "Any"], ...stages]),
  });
}

const statusFilter = (statuses) => select([["", "Any"], ...statuses.map((status) => [status, words(status)])]);

async function list(kind, noun, { query, signal }, leading, choices) {
  const title = words(`${noun}s`);
  const filters = Object.entries({ ...choices, group: groupInput() });
  for (const [name, control] of filters) control.value = query.get(name) ?? "";
  const columns = { ...leading, Output: gist, Group: (run) => run.group, Submitted: submitted, Took: took };
  const results = h("div");
  // The cursor of each page that has been turned to, so that there is a way back.
  let cursors = [""];
  let wanted, next, latest;

  const load = async () => {
    const asked = (latest = get(`v1/${kind}?${wanted}&limit=${PAGE}&cursor=${cursors.at(-1)}`, signal));
    const { items, next_cursor } = await asked;
    if (asked !== latest) return;
    next = next_cursor;
    refill(results, items.length ? h("div.card.listing", table(title, columns, items)) : nothing());
    pages.update({ newer: cursors.length > 1, older: next !== null });
    return items;
  };
  const nothing = () => {
    if (next !== null) return empty(`No ${noun} this recent matches. There are older ones to look through.`);
    if (wanted || cursors.length > 1) return empty(`No ${noun} matches.`);
    return empty(`No ${noun} has been submitted yet.`, h("a.button.primary", { href: "#/" }, "Run a case"));
  };
  const turn = (to) => {
    cursors = to;
    load().then(
      (items) => items && announce(`${count(items.length, noun)} on page ${cursors.length}.`),
      (error) => fill(results, note("bad", "The list did not load.", error.message)),
    );
  };
  const pages = pager({ newer: () => turn(cursors.slice(0, -1)), older: () => turn([...cursors, next]) });

  const read = () =>
    String(new URLSearchParams(filters.map(([name, { value }]) => [name, value]).filter(([, v]) => v)));
  const apply = (event) => {
    event.preventDefault();
    if (read() === wanted || !form.reportValidity()) return;
    wanted = read();
    history.replaceState(null, "", `#/${kind}${wanted && "?"}${wanted}`);
    turn([""]);
  };
  const fields = filters.map(([name, control]) => field(words(name), control));
  const form = h("form.filters", { role: "search", onchange: apply, onsubmit: apply }, fields);

  wanted = read();
  await load();
  poll(3, signal, load);
  return [heading(title, { tools: form }), results, pages.element];
}

/** The start of the first output, to know a row by. */
function gist(run) {
  const [job] = jobsOf(run);
  const strings = (value) => (value && typeof value === "object" ? Object.values(value).flatMap(strings) : [value]);
  const found = job.result
    ? strings(job.result.json ?? job.result.text).filter((each) => typeof each === "string")
    : [];
  const tags = [
    job.replay && replayTag(jobsOf(run)),
    run.resumes && "Resumed",
    job.text_state !== "kept" && words(job.text_state),
  ];
  const text = found.slice(0, 2).join(" · ").slice(0, 160);
  const parts = [...tags.filter(Boolean).map((tag) => h("span.tag", tag)), text].filter(Boolean);
  return parts.length > 0 && h("span.gist", parts);
}

function replayTag(jobs) {
  if (jobs.every((job) => job.replay.identical)) return "Replay: identical";
  return jobs.some((job) => job.replay.differences.output_sha256) ? "Replay: differs" : "Replay";
}

const submitted = (run) => [moment(run.created_at), run.owner !== "default" && h("small.muted", ` by ${run.owner}`)];

function took(run) {
  const last = Math.max(...jobsOf(run).map((job) => new Date(job.finished_at)));
  return hasEnded(run) && duration(between(run.created_at, last));
}
