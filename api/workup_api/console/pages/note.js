// A work-up as a note to print, with who signed each stage, and its receipts.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { listed, moment } from "../core/format.js";
import { poll } from "../core/poll.js";
import { signersOf } from "../core/review.js";
import { show } from "../core/router.js";
import { cutValues, isKept, lineupOf } from "../core/stages.js";
import { layOut } from "../output/document.js";
import { readJson } from "../output/json.js";
import { caveats, reviewNotes } from "../parts/outcome.js";
import { facts, hash, heading, note } from "../parts/widgets.js";

export async function notePage({ id, signal }) {
  const read = () => get(`v1/workups/${id}`, signal);
  const run = await read();
  const lineup = await lineupOf(run, signal);
  const standing = ({ review, jobs }) => JSON.stringify([review, jobs.map((job) => [job.status, isKept(job)])]);
  poll(3, signal, async () => standing(await read()) !== standing(run) && show());

  const stage = (job) => {
    const { result } = job;
    const signers = signersOf(job);
    const value = result && (result.json === null ? result.text : readJson(`${result.text} `));
    return h(
      "section",
      h("h2", lineup.title(job.stage)),
      h("p.muted", signers.length ? `Signed by ${listed(signers)}.` : h("strong", "Not signed.")),
      caveats(job),
      result && layOut(value, lineup.find(job.stage)?.schema, cutValues(job), { quotes: result.quotes }),
    );
  };
  const signature = ({ by, at, seen, ledger_seq }) => {
    const titles = run.jobs.filter((job) => job.id in seen).map((job) => lineup.title(job.stage));
    return h("p", "Signed by ", h("strong", by), ` on ${moment(at)}: ${listed(titles)}. Ledger entry ${ledger_seq}.`);
  };
  const receipt = (job) => [lineup.title(job.stage), job.receipt && [hash(job.receipt.output_sha256), `, entry ${job.ledger_seq}`]];
  const tools = h(
    "div.buttons",
    h("a.button", { href: `#/workups/${id}` }, "Open the work-up"),
    h("button.primary", { onclick: () => print() }, "Print"),
  );
  return h(
    "article.sheet",
    heading("Work-up note", { below: [moment(run.created_at), run.group && ` · ${run.group}`], tools }),
    lineup.notice && note("warn", "Example model.", lineup.notice),
    run.review?.state === "superseded" && reviewNotes(run),
    run.jobs.map(stage),
    h(
      "footer",
      (run.review?.signatures ?? []).map(signature),
      h("h2", "Receipt"),
      facts(["Work-up", hash(run.id)], ["Release", run.release], ...run.jobs.map(receipt)),
    ),
  );
}
