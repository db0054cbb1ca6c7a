// Starts a comparison by running past work-ups under two releases, or opens one that `workup compare` ran.

import { getJson, submitOnce } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { COMPARISON_METADATA, comparisonPath, isFromComparison } from "../core/releases.js";
import { navigate } from "../core/router.js";
import { hasEnded, hasText } from "../core/runs.js";
import { loadStageConfig } from "../core/stage-config.js";
import { scoresViewer } from "./scores-viewer.js";
import { card, errorArea, field, select } from "./widgets.js";

const WORKUP_COUNTS = ["5", "10", "20"];
const HINT = "Each work-up runs again on both releases, at low priority. Erasing the original erases those runs too.";
const MAX_FILE_BYTES = 200e6;
// The URL holds the ids of every pair, which limits their number.
const MAX_FILE_CASES = 1000;

/** Call `update` with the releases after each load. `scores` is the element that shows an opened file of scores. */
export function comparisonForm(caller, signal) {
  const [a, b] = [select([]), select([])];
  const wanted = select(
    WORKUP_COUNTS.map((each) => [each, `The last ${each}`]),
    "10",
  );
  const file = h("input", { type: "file", accept: ".jsonl" });
  const { element: problem, guard } = errorArea();
  const scores = scoresViewer(guard);
  const run = async () =>
    navigate(
      comparisonPath("workups", await rerun(await recentWorkupIds(caller, Number(wanted.value)), [a.value, b.value])),
    );
  const open = () =>
    comparisonPathFromFile(file.files[0])
      .then(navigate)
      .finally(() => (file.value = ""));
  file.addEventListener("change", guard(open));
  const [button, hint] = [h("div.buttons", h("button.primary", "Compare")), h("p.hint")];
  // A comparison skips review, and only a reviewer may do that.
  const asksForReview = new Map();
  const offer = () => {
    const held = [a.value, b.value].find((name) => asksForReview.get(name));
    button.hidden = Boolean(held);
    setChildren(
      hint,
      held ? `The release ${held} asks for review, so only a reviewer or an admin can compare it.` : HINT,
    );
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
      scores.control,
      problem,
    ),
  );
  let offered;
  const update = async ({ ready, default: defaultRelease, previous }) => {
    for (const release of caller.reviewer ? [] : ready.filter((name) => !asksForReview.has(name))) {
      const { stages } = await loadStageConfig(signal, { release });
      asksForReview.set(
        release,
        stages.some(({ review }) => review),
      );
    }
    element.hidden = !ready.length;
    if (offered === (offered = ready.join())) return;
    const start =
      ready[0] === defaultRelease
        ? [previous ?? ready[1] ?? defaultRelease, defaultRelease]
        : [defaultRelease, ready[0]];
    [a, b].forEach((control, place) => {
      const chosen = ready.includes(control.value) ? control.value : start[place];
      setChildren(control, [
        ...select(
          ready.map((name) => [name, name]),
          chosen,
        ).options,
      ]);
      control.value = chosen;
    });
    offer();
  };
  return { element, scores: scores.element, update };
}

/** The ids of recent work-ups. Replays, comparison runs and rejected work-ups are left out. */
async function recentWorkupIds(caller, wanted) {
  const isWhole = (run) => hasEnded(run) && run.status !== "needs_input";
  const isOriginal = (run) =>
    isWhole(run) && run.jobs.every(hasText) && !run.replay_of && !run.rejection && !isFromComparison(run.jobs[0]);
  const found = [];
  for (let cursor = ""; cursor !== null && found.length < wanted;) {
    const page = await getJson(
      `v1/workups?${new URLSearchParams({ owner: caller.admin ? "" : caller.name, limit: 50, cursor })}`,
    );
    found.push(...page.items.filter(isOriginal).map(({ id }) => id));
    cursor = page.next_cursor;
  }
  if (!found.length) throw new Error("You have no work-up that has ended and still has its text.");
  return found.slice(0, wanted);
}

/** A release may refuse a case, for example if it lacks the case's stage chain. The other cases still run. */
async function rerun(originals, releases) {
  const pairs = [];
  let refusal;
  const submit = (id, release) =>
    submitOnce(`v1/workups/${id}/rerun`, {
      release,
      priority: "low",
      metadata: COMPARISON_METADATA,
      skip_review: true,
    }).catch((error) => {
      if (error.status !== 422 && error.code !== "text_gone") throw error;
      refusal = error;
    });
  for (const id of originals) pairs.push([(await submit(id, releases[0]))?.id, (await submit(id, releases[1]))?.id]);
  if (!pairs.flat().some(Boolean)) throw refusal;
  return pairs;
}

/** Only ids are taken from the file. The outputs come from the server, so what has been erased is not shown. */
async function comparisonPathFromFile(file) {
  const instead = "Read its changes.csv instead.";
  if (file.size > MAX_FILE_BYTES) throw new Error(`The file is over ${MAX_FILE_BYTES / 1e6} MB. ${instead}`);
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
  if (pairs.length > MAX_FILE_CASES) throw new Error(`Over ${formatNumber(MAX_FILE_CASES)} cases changed. ${instead}`);
  return comparisonPath(`${kind}s`, pairs);
}
