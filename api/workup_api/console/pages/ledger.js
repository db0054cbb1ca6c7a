// The ledger: its signed head, Verify and Export, and its entries. All but the head need an auditor or an admin.

import { call, download, get } from "../core/api.js";
import { fill, h, refill } from "../core/dom.js";
import { count, moment, number, short, words } from "../core/format.js";
import { shownName } from "../core/names.js";
import { poll } from "../core/poll.js";
import { ACTIONS } from "../core/releases.js";
import { keepPlace } from "../core/router.js";
import { loadStageConfig } from "../core/stages.js";
import { statusPill } from "../parts/outcome.js";
import { pager } from "../parts/pager.js";
import { card, empty, facts, hash, heading, idLink, note, panel, pill, problems, table } from "../parts/widgets.js";

const PAGE = 20;

export async function ledgerPage({ query, signal }) {
  const readOverview = () => get("v1/overview?minutes=1", signal);
  const [overview, config] = await Promise.all([readOverview(), loadStageConfig(signal)]);
  const { element: problem, guard } = problems();
  const outcome = h("div.slot", { role: "status" });
  // A ledger that was tampered with has no head to give, and is the one that most needs Verify.
  const readHead = () => get("v1/ledger/head", signal).catch((error) => ({ error }));
  const state = h("div");
  const listing = overview.auditor && entries(Number(query.get("last")), config, overview.user, signal);
  let known;
  const refresh = async ({ ledger_entries: total }) => {
    if (total === known) return;
    const found = await readHead();
    refill(state, found.error ? note("bad", "No head.", found.error.message) : head(found));
    const loaded = !listing || (await listing.show(found.count ?? total));
    known = loaded && !found.error?.passing ? total : undefined;
  };
  await refresh(overview);
  poll(3, signal, () => readOverview().then(refresh));

  const verify = async () => {
    fill(outcome, note("busy", "Verifying.", "Each entry is being hashed again."));
    const found = await call("GET", "v1/ledger/verify", { signal }).finally(() => fill(outcome));
    fill(outcome, verdict(found));
    known = undefined;
    await refresh(await readOverview());
  };
  const tools = h(
    "div.buttons",
    h("button.primary", { onclick: guard(verify) }, "Verify"),
    h("button", { onclick: guard(() => download("v1/ledger/export", "ledger.jsonl")) }, "Export"),
  );
  const below = "Each job's ending, signature and erasure, chained by hash. It holds no patient text.";
  return [
    heading("Ledger", { below, tools: overview.auditor && tools }),
    problem,
    outcome,
    card("Head", state),
    listing
      ? listing.elements
      : note("plain", "Verify, Export and the entries need an admin key, or an auditor's.", "They cover everyone."),
  ];
}

function head({ count, hash: last, time, public_key }) {
  return facts(
    ["Entries", number(count)],
    ["Last hash", hash(last)],
    ["Signed", public_key ? moment(time) : "No: the API has no key file, so an export does not prove who made it."],
    ["Public key", public_key && hash(public_key)],
  );
}

function verdict({ ok, entries, problem, unproven }) {
  if (!ok) return note("bad", "The ledger is broken.", problem);
  const checked = `${count(entries, "entry", "entries")} checked by the server. An auditor can check an export without it.`;
  const limits = unproven.length > 0 && [
    " This does not prove:",
    h(
      "ul",
      unproven.map((each) => h("li", each)),
    ),
  ];
  return note("good", "The ledger is intact.", checked, limits);
}

/** `last` numbers the newest entry to show. Without one, the table follows the head. */
function entries(last, config, opensJobs, signal) {
  const columns = {
    Entry: (entry) => number(entry.seq),
    Event: (entry) => [
      entry.kind === "job" && !entry.amends
        ? statusPill(asJob(entry))
        : pill("plain", entry.amends ? "Amendment" : words(entry.kind)),
      entry.status === "failed" && h("small.muted", ` ${words(entry.error_code)}`),
      entry.kind === "release" && h("small.muted", ` ${ACTIONS[entry.action]}: ${entry.release}`),
      entry.kind === "key" && h("small.muted", ` ${words(entry.action)}: ${entry.name} (${entry.role})`),
    ],
    Stage: (entry) => entry.stage && config.title(entry.stage),
    Time: (entry) => moment(entry.time),
    Job: (entry) => entry.job_id && (opensJobs ? idLink("jobs", entry.job_id) : h("code", short(entry.job_id))),
    By: (entry) => shownName(entry.by ?? (entry.amends ? entry.amended_by : entry.owner)),
    Hash: (entry) => h("code", { title: entry.hash }, short(entry.hash)),
  };
  const results = h("div.listing");
  let total, newest;
  const load = async () => {
    if (!total) return fill(results, empty("The ledger is empty. Its first entry is written when a job ends."));
    const [asked, before] = [newest, Math.max(0, newest - PAGE)];
    const { items } = await get(`v1/ledger?cursor=${before}&limit=${newest - before}`, signal);
    if (asked === newest) refill(results, panel("Entries", table("Entries", columns, items.reverse())));
  };
  /** Says whether they loaded. */
  const show = async (count) => {
    total = count;
    newest = Number.isInteger(last) && last > 0 ? Math.min(last, total) : total;
    try {
      await load();
      return true;
    } catch (error) {
      // Entries that were tampered with may be anything, and must not take Verify down with them.
      fill(results, note("bad", "The entries could not be read.", error.message));
      return false;
    } finally {
      pages.update({ newer: newest < total, older: newest > PAGE });
    }
  };
  const turn = (step) => {
    last = newest + step < total ? newest + step : null;
    keepPlace({ last }, { step: true });
    show(total);
  };
  const pages = pager({ newer: () => turn(PAGE), older: () => turn(-PAGE) });
  return { elements: [results, pages.element], show };
}

const asJob = ({ status, finish_reason, error_code }) => ({ status, finish_reason, error: { code: error_code } });
