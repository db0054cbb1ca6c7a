// The Review page: what waits, oldest first, and how often reviewers have changed each stage.

import { get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { h, refill } from "../core/dom.js";
import { moment, number } from "../core/format.js";
import { poll } from "../core/poll.js";
import { loadWaiting, whyItWaits } from "../core/review.js";
import { loadStageConfig } from "../core/stages.js";
import { patientOf } from "../parts/patient.js";
import { empty, heading, idLink, panel, table } from "../parts/widgets.js";

const SHOWN = 50;

export async function waitingPage({ signal }) {
  const [{ name, reviewer }, config] = await Promise.all([loadCaller(signal), loadStageConfig(signal)]);
  const [tools, listing, changes] = [h("div.buttons"), h("div"), h("div")];
  const waiting = {
    "Work-up": ({ id }) => idLink("workups", id),
    Patient: patientOf,
    Why: (workup) => whyItWaits(workup, config),
    From: ({ owner }) => owner,
    Group: ({ group }) => group,
    Since: ({ waiting_for }) => moment(waiting_for.since),
  };
  const counts = {
    Release: ({ release }) => release,
    Stage: ({ stage }) => config.title(stage),
    Reviewed: ({ reviewed }) => number(reviewed),
    Changed: ({ reviewed, changed }) => `${number(changed)} (${Math.round((100 * changed) / reviewed)}%)`,
  };
  const load = async () => {
    const { items, more } = await loadWaiting(SHOWN, signal);
    const start = items.length > 0 && h("a.button.primary", { href: `#/workups/${items[0].id}` }, "Review the oldest");
    const list = (text, query) => h("a.button", { href: `#/workups?${new URLSearchParams(query)}` }, text);
    const signed = reviewer ? list("Signed by me", { signed_by: name }) : list("Signed", { review: "signed" });
    refill(tools, reviewer && start, signed, list("Rejected", { status: "rejected" }));
    refill(
      listing,
      items.length ? h("div.card", table("Waiting for review", waiting, items)) : empty("Nothing waits for review."),
      more && h("p.hint", "More wait behind these."),
    );
    const rows = reviewer ? (await get("v1/reviews", signal)).items : [];
    refill(changes, rows.length > 0 && panel("What reviewers changed", table("What reviewers changed", counts, rows)));
  };
  await load();
  poll(3, signal, load);
  const below = reviewer ? "Oldest first." : "Yours that wait, oldest first. Signing needs a reviewer's key.";
  return [heading("Review", { below, tools }), listing, changes];
}
