// The review queue, oldest first, and how often reviewers have changed each stage's output.

import { getJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { h, updateChildren } from "../core/dom.js";
import { formatDateTime, formatNumber } from "../core/format.js";
import { poll } from "../core/poll.js";
import { describeHoldReasons, loadReviewQueue } from "../core/review.js";
import { loadStageConfig } from "../core/stage-config.js";
import { patientLabel } from "../components/patient.js";
import { emptyState, heading, idLink, panel, table } from "../components/widgets.js";

const PAGE_SIZE = 50;

export async function reviewQueuePage({ signal }) {
  const [{ name, reviewer }, config] = await Promise.all([loadCaller(signal), loadStageConfig(signal)]);
  const [tools, listing, changes] = [h("div.buttons"), h("div"), h("div")];
  const waiting = {
    "Work-up": ({ id }) => idLink("workups", id),
    Patient: patientLabel,
    Why: (workup) => describeHoldReasons(workup, config),
    From: ({ owner }) => owner,
    Group: ({ group }) => group,
    Since: ({ waiting_for }) => formatDateTime(waiting_for.since),
  };
  const counts = {
    Release: ({ release }) => release,
    Stage: ({ stage }) => config.title(stage),
    Reviewed: ({ reviewed }) => formatNumber(reviewed),
    Changed: ({ reviewed, changed }) => `${formatNumber(changed)} (${Math.round((100 * changed) / reviewed)}%)`,
  };
  const load = async () => {
    const { items, more } = await loadReviewQueue(PAGE_SIZE, signal);
    const start = items.length > 0 && h("a.button.primary", { href: `#/workups/${items[0].id}` }, "Review the oldest");
    const list = (text, query) => h("a.button", { href: `#/workups?${new URLSearchParams(query)}` }, text);
    const signed = reviewer ? list("Signed by me", { signed_by: name }) : list("Signed", { review: "signed" });
    updateChildren(tools, reviewer && start, signed, list("Rejected", { status: "rejected" }));
    updateChildren(
      listing,
      items.length
        ? h("div.card", table("Waiting for review", waiting, items))
        : emptyState("Nothing waits for review."),
      more && h("p.hint", "More work-ups are waiting after these."),
    );
    const rows = reviewer ? (await getJson("v1/reviews", signal)).items : [];
    updateChildren(
      changes,
      rows.length > 0 && panel("What reviewers changed", table("What reviewers changed", counts, rows)),
    );
  };
  await load();
  poll(3, signal, load);
  const below = reviewer
    ? "Oldest first."
    : "Your work-ups that wait for review, oldest first. Signing needs a reviewer's key.";
  return [heading("Review", { below, tools }), listing, changes];
}
