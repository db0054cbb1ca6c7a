// The ledger: its signed head, Verify and Export, and its entries. All but the head need an auditor or an admin.

import { download, getJson, requestJson } from "../core/api.js";
import { displayName } from "../core/display-names.js";
import { h, setChildren, updateChildren } from "../core/dom.js";
import { formatCount, formatDateTime, formatNumber, humanize, shortId } from "../core/format.js";
import { poll } from "../core/poll.js";
import { RELEASE_ACTION_LABELS } from "../core/releases.js";
import { saveQueryInUrl } from "../core/router.js";
import { loadStageConfig } from "../core/stage-config.js";
import { pager } from "../components/pager.js";
import { statusBadges } from "../components/run-status.js";
import {
  badge,
  card,
  detailsList,
  emptyState,
  errorArea,
  hashText,
  heading,
  idLink,
  noticeBox,
  panel,
  table,
} from "../components/widgets.js";

const PAGE_SIZE = 20;

export async function ledgerPage({ query, signal }) {
  const readOverview = () => getJson("v1/overview?minutes=1", signal);
  const [overview, config] = await Promise.all([readOverview(), loadStageConfig(signal)]);
  const { element: problem, guard } = errorArea();
  const outcome = h("div.slot", { role: "status" });
  // A tampered ledger has no valid head, but the page must still load so that it can be verified.
  const readHead = () => getJson("v1/ledger/head", signal).catch((error) => ({ error }));
  const state = h("div");
  const listing = overview.auditor && entriesTable(Number(query.get("last")), config, overview.user, signal);
  let known;
  const refresh = async ({ ledger_entries: total }) => {
    if (total === known) return;
    const found = await readHead();
    updateChildren(state, found.error ? noticeBox("bad", "No head.", found.error.message) : headDetails(found));
    const loaded = !listing || (await listing.show(found.count ?? total));
    known = loaded && !found.error?.isTransient ? total : undefined;
  };
  await refresh(overview);
  poll(3, signal, () => readOverview().then(refresh));

  const verify = async () => {
    setChildren(outcome, noticeBox("busy", "Verifying.", "Each entry is being hashed again."));
    const found = await requestJson("GET", "v1/ledger/verify", { signal }).finally(() => setChildren(outcome));
    setChildren(outcome, verificationNotice(found));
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
      : noticeBox(
          "plain",
          "Verify, Export and the entries need an admin key, or an auditor's.",
          "They cover everyone.",
        ),
  ];
}

function headDetails({ count, hash: last, time, public_key }) {
  return detailsList(
    ["Entries", formatNumber(count)],
    ["Last hash", hashText(last)],
    [
      "Signed",
      public_key ? formatDateTime(time) : "No: the API has no key file, so an export does not prove who made it.",
    ],
    ["Public key", public_key && hashText(public_key)],
  );
}

function verificationNotice({ ok, entries, problem, unproven }) {
  if (!ok) return noticeBox("bad", "The ledger is broken.", problem);
  const checked = `${formatCount(entries, "entry", "entries")} checked by the server. An auditor can check an export without it.`;
  const limits = unproven.length > 0 && [
    " This does not prove:",
    h(
      "ul",
      unproven.map((each) => h("li", each)),
    ),
  ];
  return noticeBox("good", "The ledger is intact.", checked, limits);
}

/** `last` is the number of the newest entry to show. Without it, the table shows the latest entries. */
function entriesTable(last, config, opensJobs, signal) {
  const columns = {
    Entry: (entry) => formatNumber(entry.seq),
    Event: (entry) => [
      entry.kind === "job" && !entry.amends
        ? statusBadges(asJob(entry))
        : badge("plain", entry.amends ? "Amendment" : humanize(entry.kind)),
      entry.status === "failed" && h("small.muted", ` ${humanize(entry.error_code)}`),
      entry.kind === "release" && h("small.muted", ` ${RELEASE_ACTION_LABELS[entry.action]}: ${entry.release}`),
      entry.kind === "key" && h("small.muted", ` ${humanize(entry.action)}: ${entry.name} (${entry.role})`),
    ],
    Stage: (entry) => entry.stage && config.title(entry.stage),
    Time: (entry) => formatDateTime(entry.time),
    Job: (entry) => entry.job_id && (opensJobs ? idLink("jobs", entry.job_id) : h("code", shortId(entry.job_id))),
    By: (entry) => displayName(entry.by ?? (entry.amends ? entry.amended_by : entry.owner)),
    Hash: (entry) => h("code", { title: entry.hash }, shortId(entry.hash)),
  };
  const results = h("div.listing");
  let total, newest;
  const load = async () => {
    if (!total)
      return setChildren(results, emptyState("The ledger is empty. Its first entry is written when a job ends."));
    const [asked, before] = [newest, Math.max(0, newest - PAGE_SIZE)];
    const { items } = await getJson(`v1/ledger?cursor=${before}&limit=${newest - before}`, signal);
    if (asked === newest) updateChildren(results, panel("Entries", table("Entries", columns, items.reverse())));
  };
  /** Resolves to true if the entries loaded. */
  const show = async (count) => {
    total = count;
    newest = Number.isInteger(last) && last > 0 ? Math.min(last, total) : total;
    try {
      await load();
      return true;
    } catch (error) {
      // Tampered entries may hold anything, and must not break the page and its Verify button.
      setChildren(results, noticeBox("bad", "The entries could not be read.", error.message));
      return false;
    } finally {
      pages.update({ newer: newest < total, older: newest > PAGE_SIZE });
    }
  };
  const turn = (step) => {
    last = newest + step < total ? newest + step : null;
    saveQueryInUrl({ last }, { step: true });
    show(total);
  };
  const pages = pager({ newer: () => turn(PAGE_SIZE), older: () => turn(-PAGE_SIZE) });
  return { elements: [results, pages.element], show };
}

const asJob = ({ status, finish_reason, error_code }) => ({ status, finish_reason, error: { code: error_code } });
