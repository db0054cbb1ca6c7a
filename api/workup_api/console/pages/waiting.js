// The Review page: what waits, oldest first, and how often reviewers have changed each stage.

import { get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { h, refill } from "../core/dom.js";
import { moment, number, short, words } from "../core/format.js";
import { poll } from "../core/poll.js";
import { loadWaiting, waitingSince, whyItWaits } from "../core/review.js";
import { loadLineup } from "../core/stages.js";
import { lastSignature } from "../parts/decision.js";
import { empty, heading, panel, table } from "../parts/widgets.js";

const SHOWN = 50;

export async function waitingPage({ signal }) {
  const [{ reviewer }, lineup] = await Promise.all([loadCaller(signal), loadLineup(signal)]);
  const [tools, listing, changes] = [h("div.buttons"), h("div"), h("div")];
  const waiting = {
    "Work-up": ({ id }) => h("a.id", { href: `#/${reviewer ? "review" : "workups"}/${id}` }, short(id)),
    After: ({ review }) => lineup.title(review.stage),
    Why: (run) => words(whyItWaits(run)),
    From: ({ owner }) => owner,
    Group: ({ group }) => group,
    Since: (run) => moment(waitingSince(run)),
  };
  const counts = {
    Release: ({ release }) => release,
    Stage: ({ stage }) => lineup.title(stage),
    Reviewed: ({ reviewed }) => number(reviewed),
    Changed: ({ reviewed, changed }) => `${number(changed)} (${Math.round((100 * changed) / reviewed)}%)`,
  };
  const load = async () => {
    const { items, more } = await loadWaiting(SHOWN, signal);
    const start = items.length > 0 && h("a.button.primary", { href: `#/review/${items[0].id}` }, "Review the oldest");
    refill(tools, reviewer && start);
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
  return [heading("Review", { below, tools }), lastSignature(), listing, changes];
}
