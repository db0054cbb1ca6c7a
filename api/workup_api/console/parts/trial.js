// Starts a comparison: of past work-ups, which are run again under two releases, or of what `workup compare` ran.

import { create, get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { number } from "../core/format.js";
import { MARK, comparisonPath, isFromComparison } from "../core/releases.js";
import { go } from "../core/router.js";
import { hasEnded, isKept, loadStageConfig } from "../core/stages.js";
import { card, field, problems, select } from "./widgets.js";

const COUNTS = ["5", "10", "20"];
const MEANING = "Each runs again from its case under both, at low priority. Erasing it erases those runs too.";
const FILE_BYTES = 200e6;
// An address holds every pair's ids.
const FILE_CASES = 1000;

/** `update` takes the releases, whenever they have been read. */
export function trialForm(caller, signal) {
  const [a, b] = [select([]), select([])];
  const wanted = select(
    COUNTS.map((each) => [each, `The last ${each}`]),
    "10",
  );
  const file = h("input", { type: "file", accept: ".jsonl" });
  const { element: problem, guard } = problems();
  const run = async () =>
    go(comparisonPath("workups", await rerun(await past(caller, Number(wanted.value)), [a.value, b.value])));
  const open = () =>
    pairsIn(file.files[0])
      .then(go)
      .finally(() => (file.value = ""));
  file.addEventListener("change", guard(open));
  const [button, hint] = [h("div.buttons", h("button.primary", "Compare")), h("p.hint")];
  // A comparison skips review, which only a reviewer may.
  const asksForReview = new Map();
  const offer = () => {
    const held = [a.value, b.value].find((name) => asksForReview.get(name));
    button.hidden = Boolean(held);
    fill(hint, held ? `The release ${held} asks for review, so only a reviewer or an admin can compare it.` : MEANING);
  };
  const element = h(
    "form",
    { onsubmit: guard(run), onchange: offer },
    card(
      "Compare",
      h("div.choices", field("Release A", a), field("Release B", b), field("Past work-ups", wanted)),
      hint,
      button,
      field("Or open a comparison", file, "The comparison.jsonl that workup compare wrote. It is not uploaded."),
      problem,
    ),
  );
  let offered;
  const update = async ({ ready, default: live, previous }) => {
    for (const release of caller.reviewer ? [] : ready.filter((name) => !asksForReview.has(name))) {
      const { stages } = await loadStageConfig(signal, { release });
      asksForReview.set(release, stages.some(({ review }) => review));
    }
    element.hidden = !ready.length;
    if (offered === (offered = ready.join())) return;
    const start = ready[0] === live ? [previous ?? ready[1] ?? live, live] : [live, ready[0]];
    [a, b].forEach((control, place) => {
      const chosen = ready.includes(control.value) ? control.value : start[place];
      fill(control, [
        ...select(
          ready.map((name) => [name, name]),
          chosen,
        ).options,
      ]);
      control.value = chosen;
    });
    offer();
  };
  return { element, update };
}

/** A case counts once, and not again by its replays or comparisons. A rejected one is left out. */
async function past(caller, wanted) {
  const isWhole = (run) => hasEnded(run) && run.status !== "needs_input";
  const isOriginal = (run) =>
    isWhole(run) && run.jobs.every(isKept) && !run.replay_of && !run.rejection && !isFromComparison(run.jobs[0]);
  const found = [];
  for (let cursor = ""; cursor !== null && found.length < wanted;) {
    const page = await get(`v1/workups?${new URLSearchParams({ owner: caller.admin ? "" : caller.name, limit: 50, cursor })}`);
    found.push(...page.items.filter(isOriginal).map(({ id }) => id));
    cursor = page.next_cursor;
  }
  if (!found.length) throw new Error("You have no work-up that has ended and still has its text.");
  return found.slice(0, wanted);
}

/** A release may refuse a case, as when it lacks its chain, and the others still run. */
async function rerun(originals, releases) {
  const pairs = [];
  let refusal;
  const submit = (id, release) =>
    create(`v1/workups/${id}/rerun`, { release, priority: "low", metadata: MARK, skip_review: true }).catch((error) => {
      if (error.status !== 422 && error.code !== "text_gone") throw error;
      refusal = error;
    });
  for (const id of originals) pairs.push([(await submit(id, releases[0]))?.id, (await submit(id, releases[1]))?.id]);
  if (!pairs.flat().some(Boolean)) throw refusal;
  return pairs;
}

/** Only ids are taken from the file. The outputs come from the server, so what has been erased is not shown. */
async function pairsIn(file) {
  const instead = "Read its changes.csv instead.";
  if (file.size > FILE_BYTES) throw new Error(`The file is over ${FILE_BYTES / 1e6} MB. ${instead}`);
  let kind, pairs;
  try {
    const rows = (await file.text())
      .trim()
      .split(/\n\s*/)
      .map((line) => JSON.parse(line));
    kind = rows.some(({ a, b }) => a.workup_id ?? b.workup_id) ? "workup" : "job";
    pairs = rows.filter(({ verdict }) => verdict === "changed").map(({ a, b }) => [a[`${kind}_id`], b[`${kind}_id`]]);
    if (!pairs.flat().every((id) => /^[\da-f-]*$/.test(id ?? ""))) throw new SyntaxError();
  } catch {
    throw new Error("That is not a comparison.jsonl as workup compare writes it.");
  }
  if (!pairs.length) throw new Error("No case changed in that comparison, so there is nothing to show.");
  if (pairs.length > FILE_CASES) throw new Error(`Over ${number(FILE_CASES)} cases changed. ${instead}`);
  return comparisonPath(`${kind}s`, pairs);
}
