// Who read a group's or a work-up's text, and the latest entries of the access log. Nothing here is patient text.

import { download, getJson, requestJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { displayName } from "../core/display-names.js";
import { h, setChildren } from "../core/dom.js";
import { formatCount, formatDateTime, formatNumber, formatTime, humanize } from "../core/format.js";
import { navigate, renderPage } from "../core/router.js";
import { groupInput } from "../components/stage-options.js";
import { badge, emptyState, errorArea, field, heading, noticeBox, panel, table } from "../components/widgets.js";

const LATEST_ENTRY_COUNT = 20;
const LIST_ROUTES = ["GET /v1/jobs", "GET /v1/workups"];
const TITLE = "Who read this?";

export async function accessPage({ query, signal }) {
  if (!(await loadCaller(signal)).auditor)
    return [
      heading(TITLE),
      noticeBox("plain", "This needs an auditor or an admin.", "The access log covers everyone's jobs."),
    ];
  const kind = ["group", "workup"].find((name) => query.get(name));
  const { element: problem, guard } = errorArea();
  const outcome = h("div.slot", { role: "status" });
  const verify = async () => {
    const { ok, entries, problem } = await requestJson("GET", "v1/access/verify", { signal });
    const checked = `${formatCount(entries, "entry", "entries")} checked by the server.`;
    setChildren(
      outcome,
      ok ? noticeBox("good", "The log is intact.", checked) : noticeBox("bad", "The log is broken.", problem),
    );
  };
  const tools = h(
    "div.buttons",
    h("button", { onclick: guard(verify) }, "Verify log"),
    h("button", { onclick: guard(() => download("v1/access/export", "access.jsonl")) }, "Export log"),
  );
  const results = await (kind ? readersPanel(kind, query.get(kind), signal) : latestEntriesPanel(signal)).catch(
    (error) =>
      error.status === 404 ? emptyState(error.message) : noticeBox("bad", "The log could not be read.", error.message),
  );
  const below =
    "Each view and download of a record's text, with its reruns and amendments. This search is not logged as a read.";
  return [heading(TITLE, { below, tools }), problem, outcome, searchForm(query), results];
}

function searchForm(query) {
  const pattern = "\\s*([0-9a-fA-F\\-]{36})?\\s*";
  const inputs = {
    group: groupInput(),
    workup: h("input", { pattern, title: "A whole id", autocomplete: "off", spellcheck: "false" }),
  };
  for (const [name, input] of Object.entries(inputs)) {
    input.value = query.get(name) ?? "";
    input.addEventListener("input", () => Object.values(inputs).forEach((each) => each !== input && (each.value = "")));
  }
  const onsubmit = (event) => {
    event.preventDefault();
    const given = { group: inputs.group.value.trim(), workup: inputs.workup.value.trim().toLowerCase() };
    const asked = String(new URLSearchParams(Object.entries(given).filter(([, value]) => value)));
    if (asked === String(query)) renderPage();
    else navigate(`/access${asked && "?"}${asked}`);
  };
  return h(
    "form.filters",
    { role: "search", onsubmit },
    field("Group", inputs.group),
    field("Or work-up id", inputs.workup),
    h("button.primary", "Show readers"),
  );
}

async function readersPanel(kind, id, signal) {
  const occasions = [];
  for (let cursor = ""; cursor !== null;) {
    const page = await getJson(`v1/access?${new URLSearchParams({ [kind]: id, limit: 200, cursor })}`, signal);
    occasions.push(...page.items);
    cursor = page.next_cursor;
  }
  if (!occasions.length) return emptyState("Nobody has read its text.");
  const columns = {
    Reader: ({ reader, name }) => [h("bdi", name), h("small.muted.line", reader === name ? "API key" : reader)],
    Action: actionBadge,
    When: ({ first_at, last_at }) => [
      formatDateTime(first_at),
      formatTime(last_at) !== formatTime(first_at) && ` to ${formatTime(last_at)}`,
    ],
    Of: ({ workups, jobs }) => [
      workups.length < 4 ? workups.map(workupLink) : formatCount(workups.length, "work-up"),
      h("small.muted.line", formatCount(jobs.length, "job")),
    ],
    "Log entry": ({ entries: [first, ...more] }) => [
      formatNumber(first),
      more.length > 0 && ` and ${more.length} more`,
    ],
  };
  const people = formatCount(new Set(occasions.map(({ reader }) => reader)).size, "reader");
  return panel(`${people}, newest first`, table("Readers", columns, occasions.reverse()));
}

const workupLink = (id) => [h("a.id", { href: `#/access?workup=${id}`, title: id }, id.slice(0, 8)), " "];

function actionBadge({ action, via }) {
  if (action === "download") return badge("warn", "Downloaded");
  if (action !== "view") return badge("plain", "Viewed or downloaded");
  return badge("plain", via.every((route) => LIST_ROUTES.includes(route)) ? "Saw in a list" : "Viewed");
}

async function latestEntriesPanel(signal) {
  const { count: total } = await getJson("v1/access/head", signal);
  const { items } = await getJson(
    `v1/access?cursor=${Math.max(0, total - LATEST_ENTRY_COUNT)}&limit=${LATEST_ENTRY_COUNT}`,
    signal,
  );
  if (!items.length) return emptyState("The access log is empty.");
  const details = ({ kind, jobs, via, count: refused }) =>
    kind === "read"
      ? `${formatCount(jobs.length, "job")}, by ${via}`
      : kind === "refusals" && formatCount(refused, "request");
  const columns = {
    Entry: ({ seq }) => formatNumber(seq),
    Event: ({ kind, action }) => badge(action === "download" ? "warn" : "plain", humanize(action ?? kind)),
    Time: ({ time }) => formatDateTime(time),
    Who: ({ reader, person }) => h("bdi", displayName(reader ?? person)),
    Details: details,
  };
  return panel("Latest entries of the access log", table("Access log", columns, items.reverse()));
}
