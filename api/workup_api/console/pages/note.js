// A work-up as a note to print, with who signed each stage, and its receipts. It says first what it lacks.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { listed, moment } from "../core/format.js";
import { shownName } from "../core/names.js";
import { poll } from "../core/poll.js";
import { isTrial, outputsOf, signersOf } from "../core/review.js";
import { show } from "../core/router.js";
import { stageConfigOf } from "../core/stages.js";
import { caveats, rejectionNote } from "../parts/outcome.js";
import { outputOf } from "../parts/stage.js";
import { facts, hash, heading, note } from "../parts/widgets.js";

export async function notePage({ id, signal }) {
  const read = () => get(`v1/workups/${id}`, signal);
  const workup = await read();
  const config = await stageConfigOf(workup, signal);
  const state = ({ status, history, jobs }) =>
    JSON.stringify([status, history.length, jobs.map((job) => [job.id, job.finished_at, job.text_state])]);
  poll(3, signal, async () => state(await read()) !== state(workup) && show());

  const outputs = outputsOf(workup);
  const titles = (jobs) => listed(jobs.map((job) => config.title(job.stage)));
  const stage = (job) =>
    h(
      "section",
      h("h2", config.title(job.stage)),
      h("p.muted", job.signatures.length ? `Signed by ${listed(signersOf(job))}.` : h("strong", "Not signed.")),
      caveats(job),
      job.result && outputOf(job, config.find(job.stage)?.schema, { quotes: job.result.quotes }),
    );
  const signatures = new Map(outputs.flatMap((job) => job.signatures).map((each) => [each.ledger_seq, each]));
  const signature = ({ by, at, seen, ledger_seq }) => {
    const covered = titles(outputs.filter((job) => job.id in seen));
    const signer = h("strong", shownName(by));
    return h("p", "Signed by ", signer, ` on ${moment(at)}: ${covered}. Ledger entry ${ledger_seq}.`);
  };
  const receipt = (job) => [config.title(job.stage), [hash(job.receipt.output_sha256), `, entry ${job.ledger_seq}`]];
  const tools = h(
    "div.buttons",
    h("a.button", { href: `#/workups/${workup.id}` }, "Open the work-up"),
    h("button.primary", { onclick: () => print() }, "Print"),
  );
  // The title is also in the header that a browser prints on each page.
  const warnings = Object.entries(warningsOf(workup, config)).filter(([, warning]) => warning);
  const title = `Work-up note${warnings.length ? ` (${warnings.map(([name]) => name).join(", ")})` : ""}`;
  return h(
    "article.sheet",
    heading(title, { below: [moment(workup.created_at), workup.group && ` · ${workup.group}`], tools }),
    warnings.map(([, warning]) => warning),
    config.notice && note("warn", "Example model.", config.notice),
    outputs.map(stage),
    h(
      "footer",
      [...signatures.values()].map(signature),
      workup.rejection &&
        h("p", h("strong", `Rejected by ${shownName(workup.rejection.by)}`), ` on ${moment(workup.rejection.at)}.`),
      h("h2", "Receipt"),
      facts(["Work-up", hash(workup.id)], ["Release", workup.release], ...outputs.map(receipt)),
    ),
  );
}

function warningsOf(workup, config) {
  const outputs = outputsOf(workup);
  const titles = (stages) => listed(stages.map(config.title));
  const readable = outputs.filter((job) => job.result).map(({ stage }) => stage);
  const missing = [...new Set([...config.chain, ...workup.stages, ...workup.remaining])].filter(
    (stage) => !readable.includes(stage),
  );
  const unsigned = outputs.filter((job) => !job.signatures.length).map(({ stage }) => stage);
  const isUnsigned = unsigned.length === outputs.length;
  return {
    rejected: rejectionNote(workup),
    "trial run": isTrial(workup) && note("warn", "Trial run.", "It skipped review, and cannot be signed."),
    replay: workup.replay_of && note("warn", "Replay.", "It repeats another work-up, and cannot be signed."),
    partial: missing.length > 0 && note("warn", "Partial.", `This note lacks ${titles(missing)}.`),
    unsigned: isUnsigned && note("warn", "Unsigned.", "No reviewer has signed this note."),
    "partly signed":
      !isUnsigned && unsigned.length > 0 && note("warn", "Partly signed.", `Nobody has signed ${titles(unsigned)}.`),
  };
}
