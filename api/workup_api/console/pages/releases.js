// The releases, their history, and the form that starts a comparison. Only an admin can change the default release.

import { requestJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { displayName } from "../core/display-names.js";
import { h, setChildren, updateChildren } from "../core/dom.js";
import { formatDateTime, humanize, shortId } from "../core/format.js";
import { poll } from "../core/poll.js";
import { loadReleases, RELEASE_ACTION_LABELS } from "../core/releases.js";
import { comparisonForm } from "../components/comparison-form.js";
import { badge, emptyState, heading, noticeBox, openDialog, panel, table } from "../components/widgets.js";

const TONES = { loading: "busy", refused: "bad" };
const HISTORY_ROWS = 20;

export async function releasesPage({ signal }) {
  const caller = await loadCaller(signal);
  const { admin } = caller;
  const [tools, defaultBadge, listing, history] = [h("div.buttons"), h("span"), h("div"), h("div")];
  const outcome = h("div.slot", { role: "status" });
  const trial = comparisonForm(caller, signal);
  let whole = false;
  let known;

  const use = (name, title) =>
    askToUse(name, title, async () => {
      setChildren(
        outcome,
        noticeBox("good", `${name} is now the default.`, "Work that was already accepted stays on its own release."),
      );
      await load();
    });
  const showAll = () => {
    whole = true;
    draw();
    history.querySelector("table").focus();
  };
  const draw = () => {
    const { default: name, previous, releases } = known;
    const back = `Roll back to ${previous}`;
    updateChildren(defaultBadge, name && badge("good", `${name} is the default`));
    updateChildren(tools, admin && previous && h("button", { onclick: () => use(previous, back) }, back));
    updateChildren(listing, releases.length ? releaseTable(known, admin && use) : noReleasesCard());
    updateChildren(
      history,
      known.history.length > 0 ? historyPanel(known.history, whole, showAll) : name && noHistoryCard(),
    );
  };
  const load = async () => {
    known = await loadReleases(signal);
    draw();
    await trial.update(known);
  };
  await load();
  poll(3, signal, load);
  const below = [
    "New work runs on the default release, unless it names another.",
    !admin && " Only an admin can change it.",
    caller.reviewer && [" ", h("a", { href: "#/releases/drift" }, "See how often reviewers amend each one"), "."],
  ];
  return [
    heading("Releases", { beside: defaultBadge, below, tools }),
    outcome,
    listing,
    h("div.halves", trial.element, history),
    trial.scores,
  ];
}

const noReleasesCard = () =>
  emptyState([
    "No worker has loaded its model yet. The stage file of the first one that does becomes the release ",
    h("code", "initial"),
    ", and work that you submit now waits for it.",
  ]);

const noHistoryCard = () =>
  emptyState([
    "Until an admin adds or uses a release, the default release follows the stage file that the workers start with. Add one with ",
    h("code", "workup release add STAGE_FILE --name NAME"),
    ".",
  ]);

function releaseTable({ releases, default: defaultRelease }, use) {
  const state = ({ name, state, error, warnings }) => [
    name === defaultRelease ? badge("good", "Default") : badge(TONES[state] ?? "plain", humanize(state)),
    error && h("p.reason", error),
    warnings.map((warning) => h("p.hint", warning)),
  ];
  const chains = ({ chain, chains }) => [
    chain.join(" → "),
    Object.entries(chains).map(([name, stages]) => h("p.muted", `${name}: ${stages.join(" → ")}`)),
  ];
  const actions = ({ name, state }) => [
    h("a", { href: `#/jobs?release=${name}`, "aria-label": `Jobs of ${name}` }, "Jobs"),
    use &&
      state === "ready" &&
      name !== defaultRelease &&
      h("button", { "aria-label": `Use ${name}`, onclick: () => use(name, `Use ${name}`) }, "Use"),
  ];
  const columns = {
    Release: ({ name }) => h("strong", name),
    State: state,
    Chains: chains,
    Added: ({ created_at, created_by }) => [
      formatDateTime(created_at),
      h("small.muted", ` by ${displayName(created_by)}`),
    ],
    Hash: ({ sha256 }) => h("code", { title: sha256 }, shortId(sha256)),
    Actions: (release) => h("div.buttons", actions(release)),
  };
  return h("div.card.releases", table("Releases", columns, releases.toReversed()));
}

function historyPanel(changes, whole, onclick) {
  const columns = {
    Change: ({ action, release }) => [`${RELEASE_ACTION_LABELS[action]}: `, h("strong", release)],
    By: ({ by }) => displayName(by),
    When: ({ at }) => formatDateTime(at),
  };
  const shown = changes.slice(whole ? 0 : -HISTORY_ROWS).reverse();
  const rows = Object.assign(table("History", columns, shown), { tabIndex: -1 });
  const more = shown.length < changes.length && h("div.body", h("button", { onclick }, `Show all ${changes.length}`));
  return panel("History", rows, more);
}

function askToUse(name, title, done) {
  const dialog = openDialog({
    title: `${title}?`,
    content: [
      h("p", `From now on, new work runs on ${name}. Work that was already accepted stays on its own release.`),
      h("p.muted", "The ledger records the change, with your name."),
    ],
    button: h("button.primary", "Make it the default"),
    work: async () => {
      await requestJson("POST", `v1/releases/${name}/use`);
      // The button that opened the dialog is about to be removed, so the focus moves to the heading.
      dialog.addEventListener("close", () => document.querySelector("h1")?.focus());
      await done();
    },
  });
}
