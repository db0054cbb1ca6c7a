// Receipts: the hashes that tie an output to its input, its engine, the job before it and the ledger.

import { h } from "../core/dom.js";
import { shortId } from "../core/format.js";
import { jobTitle } from "../core/stage-jobs.js";
import { detailsList, hashText, idLink, table } from "./widgets.js";

export const HASH_LABELS = {
  input_sha256: "Input hash",
  input_tokens_sha256: "Token hash",
  output_sha256: "Output hash",
  request_sha256: "Request hash",
  engine_sha256: "Engine hash",
};

export function receiptDetails({ receipt, ledger_seq }) {
  if (!receipt) return h("p.nothing", "The receipt is written when the job ends.");
  const { parent } = receipt;
  return detailsList(
    ...Object.entries(HASH_LABELS).map(([name, label]) => [label, hashText(receipt[name])]),
    ["Release", receipt.release],
    ["Release hash", receipt.release_sha256 && hashText(receipt.release_sha256)],
    ["Parent job", parent && idLink("jobs", parent.job_id)],
    ["Parent's output hash", parent && hashText(parent.output_sha256)],
    ["Ledger entry", ledger_seq],
  );
}

/** The hashes are shortened here. Each job's own page shows them in full. */
export function receiptsTable(jobs, config) {
  const start = (name) => (job) =>
    job.receipt?.[name] && h("code", { title: job.receipt[name] }, shortId(job.receipt[name]));
  const columns = {
    Stage: (job) => jobTitle(job, config),
    Job: (job) => idLink("jobs", job.id),
    // A resume may have named another release than its first stages had.
    ...(new Set(jobs.map((job) => job.release)).size > 1 && { Release: (job) => job.release }),
    "Parent job": (job) => job.receipt?.parent && idLink("jobs", job.receipt.parent.job_id),
    "Input hash": start("input_sha256"),
    "Output hash": start("output_sha256"),
    "Engine hash": start("engine_sha256"),
    "Ledger entry": (job) => job.ledger_seq,
  };
  return table("Receipts", columns, jobs);
}
