// The lists of work-ups and of jobs, newest first, with filters, paging and polling.

import { getJson, requestJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { displayName } from "../core/display-names.js";
import { announce, h, setChildren, updateChildren } from "../core/dom.js";
import { discardErasedDrafts } from "../core/erased-drafts.js";
import { formatCount, formatDateTime, formatDuration, humanize, secondsBetween } from "../core/format.js";
import { poll } from "../core/poll.js";
import { isFromComparison, loadReleases } from "../core/releases.js";
import { saveQueryInUrl } from "../core/router.js";
import {
  hasEnded,
  isTextAltered,
  JOB_STATUSES,
  jobsByStage,
  jobsOf,
  replayedJobs,
  WORKUP_STATUSES,
} from "../core/runs.js";
import { loadStageConfig } from "../core/stage-config.js";
import { jobTitle } from "../core/stage-jobs.js";
import { pager } from "../components/pager.js";
import { failureReason, stageLabel, statusBadges } from "../components/run-status.js";
import { groupInput } from "../components/stage-options.js";
import { emptyState, field, heading, idLink, noticeBox, openDialog, select, table } from "../components/widgets.js";

const PAGE_SIZE = 20;
const LABELS = { since: "Submitted from", until: "Submitted until" };

export async function workupsPage(visit) {
  const config = await loadStageConfig(visit.signal);
  const progress = (workup) => {
    const steps = jobsByStage(workup).map((step) => [config.title(step.stage), ...stageLabel(workup, step, config)]);
    const said = steps.map(([title, , name]) => `${title}: ${name}`).join(", ");
    const bars = steps.map(([, tone]) => h(`i.${workup.rejection ? "plain" : tone}`));
    return h("span.progress", { role: "img", "aria-label": said, title: said }, bars);
  };
  const columns = { "Work-up": (run) => idLink("workups", run.id), Status: statusBadges, Stages: progress };
  return listPage(
    "workups",
    "work-up",
    visit,
    config,
    columns,
    { status: statusFilter(WORKUP_STATUSES) },
    {
      review: select([
        ["", "Any"],
        ["needed", "Needed, oldest first"],
        ["signed", "Signed"],
      ]),
      signed_by: h("input", {
        pattern: "\\s*[\\w.@~\\-]{0,64}\\s*",
        title: "A key's name, or a person's identity",
        autocomplete: "off",
        spellcheck: "false",
      }),
      since: h("input", { type: "date" }),
      until: h("input", { type: "date" }),
    },
  );
}

export async function jobsPage(visit) {
  const config = await loadStageConfig(visit.signal);
  const columns = {
    Job: (job) => idLink("jobs", job.id),
    Status: (job) => [statusBadges(job), job.queue_position && h("small.muted", ` no. ${job.queue_position}`)],
    Stage: (job) => jobTitle(job, config),
  };
  const stages = [...config.stages.map(({ name }) => name), "base"].map((name) => [name, config.title(name)]);
  return listPage("jobs", "job", visit, config, columns, {
    status: statusFilter(JOB_STATUSES),
    stage: select([["", "Any"], ...stages]),
  });
}

const idInput = () =>
  h("input", {
    pattern: "\\s*([0-9a-fA-F\\-]{4,36})?\\s*",
    title: "An id, or at least its first 4 characters",
    autocomplete: "off",
    spellcheck: "false",
  });

const statusFilter = (statuses) => select([["", "Any"], ...statuses.map((status) => [status, humanize(status)])]);

/** The API takes timestamps. A date filter covers that whole day in the browser's time zone. */
function withTimestamps(filters) {
  const midnight = (date, daysLater) => {
    const time = new Date(`${date}T00:00`);
    time.setDate(time.getDate() + daysLater);
    return time.toJSON() ?? "";
  };
  const { since, until } = filters;
  return { ...filters, ...(since && { since: midnight(since, 0) }), ...(until && { until: midnight(until, 1) }) };
}

/** `choices` and `extras` are filter controls, by query parameter. The extras go under "More filters". */
async function listPage(kind, noun, { query, signal }, config, leading, choices, extras = {}) {
  const title = humanize(`${noun}s`);
  const [{ releases }, caller] = await Promise.all([loadReleases(signal), loadCaller(signal)]);
  const names = releases.map(({ name }) => [name, name]).reverse();
  const byRelease = (names.length > 1 || query.get("release")) && { release: select([["", "Any"], ...names]) };
  const filters = { ...choices, ...byRelease, group: groupInput(), id: idInput(), ...extras };
  for (const [name, control] of Object.entries(filters)) setFilter(control, query.get(name) ?? "");
  const output = (run) => previewCell(run, config);
  const columns = {
    ...leading,
    Output: output,
    ...(byRelease && { Release: (run) => run.release }),
    Group: (run) => run.group,
    Submitted: submittedCell,
    Took: durationCell,
  };
  const results = h("div");
  const outcome = h("div.slot", { role: "status" });
  const read = () => Object.fromEntries(Object.entries(filters).map(([name, { value }]) => [name, value.trim()]));
  let wanted = read();
  // The cursor of each page visited after the first, so that Newer can go back.
  let cursors = query.get("after")?.split("-") ?? [];
  let next, latest;
  // The group whose rows are shown, if this key may erase any of them.
  let erasable = null;
  const offerErasure = () => (erase.hidden = !erasable || erasable !== read().group);

  const load = async () => {
    const parameters = new URLSearchParams({
      ...withTimestamps(wanted),
      limit: PAGE_SIZE,
      cursor: cursors.at(-1) ?? "",
    });
    const asked = (latest = getJson(`v1/${kind}?${parameters}`, signal));
    const { items, next_cursor } = await asked;
    if (asked !== latest) return;
    next = next_cursor;
    updateChildren(results, items.length ? h("div.card.listing", table(title, columns, items)) : nothing());
    pages.update({ newer: cursors.length > 0, older: next !== null });
    erasable = items.some(caller.controls) && parameters.get("group");
    offerErasure();
    return items;
  };
  const nothing = () => {
    if (next !== null) return emptyState(`No recent ${noun} matches. Press Older to search further.`);
    if (Object.values(wanted).some(Boolean) || cursors.length) return emptyState(`No ${noun} matches.`);
    return emptyState(`No ${noun} has been submitted yet.`, h("a.button.primary", { href: "#/" }, "Run a case"));
  };
  const failed = (error) => {
    setChildren(results, noticeBox("bad", "The list did not load.", error.message));
    erasable = null;
    offerErasure();
  };
  const turn = (to, step) => {
    cursors = to;
    saveQueryInUrl({ ...wanted, after: cursors.join("-") }, { step });
    load().then(
      (items) => items && announce(`${formatCount(items.length, noun)} on page ${cursors.length + 1}.`),
      failed,
    );
  };
  const pages = pager({ newer: () => turn(cursors.slice(0, -1), true), older: () => turn([...cursors, next], true) });

  const apply = (event) => {
    event.preventDefault();
    if (JSON.stringify(read()) === JSON.stringify(wanted) || !form.reportValidity()) return;
    wanted = read();
    setChildren(outcome);
    turn([], false);
  };
  const erased = (said) => {
    setChildren(outcome, said);
    load().catch(failed);
  };
  const onclick = () => askToEraseGroup(erasable, erased);
  const erase = h("button.danger", { type: "button", hidden: true, onclick }, "Erase group");
  const fields = (names) => names.map((name) => field(LABELS[name] ?? humanize(name), filters[name]));
  const extra = Object.keys(extras);
  const more = h(
    "details.more",
    { open: extra.some((name) => wanted[name]) },
    h("summary", "More filters"),
    h("div.filters", fields(extra)),
  );
  const form = h(
    "form.filters",
    { role: "search", oninput: offerErasure, onchange: apply, onsubmit: apply },
    fields(Object.keys(filters).filter((name) => !extra.includes(name))),
    erase,
    extra.length > 0 && more,
  );

  pages.update({});
  // If the URL has an invalid filter, the filters are still shown so that the user can fix it.
  const refresh = () => load().catch((error) => (error.status === 422 ? failed(error) : Promise.reject(error)));
  await refresh();
  poll(3, signal, refresh);
  return [heading(title), form, outcome, results, pages.element];
}

/** The URL may name a value that the list does not offer, such as a stage that has left the stage file. */
function setFilter(control, value) {
  control.value = value;
  if (control.options && control.value !== value) control.append(h("option", { value, selected: true }, value));
}

function askToEraseGroup(group, report) {
  openDialog({
    title: `Erase group ${group}?`,
    content: [
      h(
        "p",
        "This permanently erases the text of all its work-ups and jobs, including any that the list does not show, and of everything made from them.",
      ),
      h(
        "p.muted",
        "Unfinished jobs are cancelled. The hashes of the text are erased too. The ledger keeps which stages ran, and records the erasure.",
      ),
    ],
    button: h("button.danger.primary", "Erase permanently"),
    work: async () => {
      const { jobs, notice, remains } = await requestJson("DELETE", `v1/groups/${encodeURIComponent(group)}`);
      await discardErasedDrafts();
      const left = [notice ?? [], remains].flat().join(" ");
      report(
        noticeBox(left ? "warn" : "good", "Erased.", `The text of ${formatCount(jobs.length, "job")} is gone. `, left),
      );
    },
  });
}

/** A row's preview: why it was rejected or failed, or else the start of its first output or latest question. */
function previewCell(run, config) {
  const all = jobsOf(run);
  const job = all.find((each) => !each.turn && each.result) ?? all.findLast((each) => each.question) ?? all[0];
  const failed = jobsOf(run).find((each) => each.status === "failed" || isTextAltered(each));
  const failure = failed && `${run.jobs ? `${jobTitle(failed, config)}: ` : ""}${failureReason(failed)}`;
  const reason = run.rejection?.reason
    ? `${displayName(run.rejection.by)}: ${run.rejection.reason.slice(0, 160)}`
    : failure;
  const strings = (value) => (value && typeof value === "object" ? Object.values(value).flatMap(strings) : [value]);
  const found = job.result
    ? strings(job.question ?? job.result.json ?? job.result.text).filter((each) => typeof each === "string")
    : [];
  const tags = [
    job.replay && replayTag(run),
    isFromComparison(job) && "Comparison",
    run.chain,
    jobsOf(run).some((each) => each.amends) && "Amended",
    job.text_state !== "kept" && humanize(job.text_state),
    !reason && job.turn && job.result && !job.amended_by && "Model's question",
  ];
  const text = reason ?? found.slice(0, 2).join(" · ").slice(0, 160);
  const parts = [...tags.filter(Boolean).map((tag) => h("span.tag", tag)), text && h("bdi", text)].filter(Boolean);
  return parts.length > 0 && h(reason ? "span.reason" : "span.row-preview", parts);
}

function replayTag(run) {
  const jobs = replayedJobs(run);
  if (jobs.every((job) => job.replay.identical)) return "Replay: identical";
  return jobs.some((job) => job.replay.differences.output_sha256) ? "Replay: differs" : "Replay";
}

const submittedCell = (run) => [
  formatDateTime(run.created_at),
  run.owner !== "default" && h("small.muted", ` by ${displayName(run.owner)}`),
];

/** The time that its jobs spent queued and running. A wait for a person does not count. */
function durationCell(run) {
  const spent = (job) => (job.queued_at && job.finished_at ? secondsBetween(job.queued_at, job.finished_at) : 0);
  return hasEnded(run) && formatDuration(jobsOf(run).reduce((total, job) => total + spent(job), 0));
}
