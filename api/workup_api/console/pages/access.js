// Who read a group's or a work-up's text, and the latest entries of the access log. Nothing here is patient text.

import { call, download, get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { clock, count, moment, number, words } from "../core/format.js";
import { shownName } from "../core/names.js";
import { go, show } from "../core/router.js";
import { groupInput } from "../parts/plan.js";
import { empty, field, heading, note, panel, pill, problems, table } from "../parts/widgets.js";

const LATEST = 20;
const LISTS = ["GET /v1/jobs", "GET /v1/workups"];
const TITLE = "Who read this?";

export async function accessPage({ query, signal }) {
  if (!(await loadCaller(signal)).auditor)
    return [heading(TITLE), note("plain", "This needs an auditor or an admin.", "It covers everyone's jobs.")];
  const kind = ["group", "workup"].find((name) => query.get(name));
  const { element: problem, guard } = problems();
  const outcome = h("div.slot", { role: "status" });
  const verify = async () => {
    const { ok, entries, problem } = await call("GET", "v1/access/verify", { signal });
    const checked = `${count(entries, "entry", "entries")} checked by the server.`;
    fill(outcome, ok ? note("good", "The log is intact.", checked) : note("bad", "The log is broken.", problem));
  };
  const tools = h(
    "div.buttons",
    h("button", { onclick: guard(verify) }, "Verify log"),
    h("button", { onclick: guard(() => download("v1/access/export", "access.jsonl")) }, "Export log"),
  );
  const results = await (kind ? readers(kind, query.get(kind), signal) : latest(signal)).catch((error) =>
    error.status === 404 ? empty(error.message) : note("bad", "The log could not be read.", error.message),
  );
  const below = "Each view and download of a record's text, with its reruns and amendments. Asking here is not a read.";
  return [heading(TITLE, { below, tools }), problem, outcome, search(query), results];
}

function search(query) {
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
    if (asked === String(query)) show();
    else go(`/access${asked && "?"}${asked}`);
  };
  return h(
    "form.filters",
    { role: "search", onsubmit },
    field("Group", inputs.group),
    field("Or work-up id", inputs.workup),
    h("button.primary", "Show readers"),
  );
}

async function readers(kind, id, signal) {
  const occasions = [];
  for (let cursor = ""; cursor !== null; ) {
    const page = await get(`v1/access?${new URLSearchParams({ [kind]: id, limit: 200, cursor })}`, signal);
    occasions.push(...page.items);
    cursor = page.next_cursor;
  }
  if (!occasions.length) return empty("Nobody has read its text.");
  const columns = {
    Reader: ({ reader, name }) => [h("bdi", name), h("small.muted.line", reader === name ? "API key" : reader)],
    Action: action,
    When: ({ first_at, last_at }) => [moment(first_at), clock(last_at) !== clock(first_at) && ` to ${clock(last_at)}`],
    Of: ({ workups, jobs }) => [
      workups.length < 4 ? workups.map(workupLink) : count(workups.length, "work-up"),
      h("small.muted.line", count(jobs.length, "job")),
    ],
    "Log entry": ({ entries: [first, ...more] }) => [number(first), more.length > 0 && ` and ${more.length} more`],
  };
  const people = count(new Set(occasions.map(({ reader }) => reader)).size, "reader");
  return panel(`${people}, newest first`, table("Readers", columns, occasions.reverse()));
}

const workupLink = (id) => [h("a.id", { href: `#/access?workup=${id}`, title: id }, id.slice(0, 8)), " "];

function action({ action, via }) {
  if (action === "download") return pill("warn", "Downloaded");
  if (action !== "view") return pill("plain", "Viewed or downloaded");
  return pill("plain", via.every((route) => LISTS.includes(route)) ? "Saw in a list" : "Viewed");
}

async function latest(signal) {
  const { count: total } = await get("v1/access/head", signal);
  const { items } = await get(`v1/access?cursor=${Math.max(0, total - LATEST)}&limit=${LATEST}`, signal);
  if (!items.length) return empty("The access log is empty.");
  const details = ({ kind, jobs, via, count: refused }) =>
    kind === "read" ? `${count(jobs.length, "job")}, by ${via}` : kind === "refusals" && count(refused, "request");
  const columns = {
    Entry: ({ seq }) => number(seq),
    Event: ({ kind, action }) => pill(action === "download" ? "warn" : "plain", words(action ?? kind)),
    Time: ({ time }) => moment(time),
    Who: ({ reader, person }) => h("bdi", shownName(reader ?? person)),
    Details: details,
  };
  return panel("Latest entries of the access log", table("Access log", columns, items.reverse()));
}
