// What is live, the releases and their history, and where a comparison starts. Only an admin changes what is live.

import { call } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { fill, h, refill } from "../core/dom.js";
import { moment, short, words } from "../core/format.js";
import { shownName } from "../core/names.js";
import { poll } from "../core/poll.js";
import { ACTIONS, loadReleases } from "../core/releases.js";
import { trialForm } from "../parts/trial.js";
import { ask, empty, heading, note, panel, pill, table } from "../parts/widgets.js";

const TONES = { loading: "busy", refused: "bad" };
const HISTORY = 20;

export async function releasesPage({ signal }) {
  const caller = await loadCaller(signal);
  const { admin } = caller;
  const [tools, live, listing, history] = [h("div.buttons"), h("span"), h("div"), h("div")];
  const outcome = h("div.slot", { role: "status" });
  const trial = trialForm(caller, signal);
  let whole = false;
  let known;

  const use = (name, title) =>
    askToUse(name, title, async () => {
      fill(outcome, note("good", `${name} is live.`, "What was accepted before stays on its own release."));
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
    refill(live, name && pill("good", `${name} is live`));
    refill(tools, admin && previous && h("button", { onclick: () => use(previous, back) }, back));
    refill(listing, releases.length ? releaseTable(known, admin && use) : none());
    refill(history, known.history.length > 0 ? historyPanel(known.history, whole, showAll) : name && unchanged());
  };
  const load = async () => {
    known = await loadReleases(signal);
    draw();
    await trial.update(known);
  };
  await load();
  poll(3, signal, load);
  const below = [
    "New work runs on the live release, unless it names another.",
    !admin && " Only an admin can change it.",
    caller.reviewer && [" ", h("a", { href: "#/releases/drift" }, "See how often reviewers correct each one"), "."],
  ];
  return [
    heading("Releases", { beside: live, below, tools }),
    outcome,
    listing,
    h("div.halves", trial.element, history),
    trial.scores,
  ];
}

const none = () =>
  empty([
    "No worker has loaded its model yet. The stage file of the first one that does becomes the release ",
    h("code", "initial"),
    ", and work that you submit now waits for it.",
  ]);

const unchanged = () =>
  empty([
    "Until an admin adds or uses a release, the live one follows the stage file that the workers start with. Add one with ",
    h("code", "workup release add STAGE_FILE --name NAME"),
    ".",
  ]);

function releaseTable({ releases, default: live }, use) {
  const state = ({ name, state, error, warnings }) => [
    name === live ? pill("good", "Live") : pill(TONES[state] ?? "plain", words(state)),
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
      name !== live &&
      h("button", { "aria-label": `Use ${name}`, onclick: () => use(name, `Use ${name}`) }, "Use"),
  ];
  const columns = {
    Release: ({ name }) => h("strong", name),
    State: state,
    Chains: chains,
    Added: ({ created_at, created_by }) => [moment(created_at), h("small.muted", ` by ${shownName(created_by)}`)],
    Hash: ({ sha256 }) => h("code", { title: sha256 }, short(sha256)),
    Actions: (release) => h("div.buttons", actions(release)),
  };
  return h("div.card.releases", table("Releases", columns, releases.toReversed()));
}

function historyPanel(changes, whole, onclick) {
  const columns = {
    Change: ({ action, release }) => [`${ACTIONS[action]}: `, h("strong", release)],
    By: ({ by }) => shownName(by),
    When: ({ at }) => moment(at),
  };
  const shown = changes.slice(whole ? 0 : -HISTORY).reverse();
  const rows = Object.assign(table("History", columns, shown), { tabIndex: -1 });
  const more = shown.length < changes.length && h("div.body", h("button", { onclick }, `Show all ${changes.length}`));
  return panel("History", rows, more);
}

function askToUse(name, title, done) {
  const dialog = ask({
    title: `${title}?`,
    content: [
      h("p", `From now on, new work runs on ${name}. What has been accepted stays on its own release.`),
      h("p.muted", "The ledger records the change, with your name."),
    ],
    button: h("button.primary", "Make it live"),
    work: async () => {
      await call("POST", `v1/releases/${name}/use`);
      // The button that opened this is about to go, and focus must not go with it.
      dialog.addEventListener("close", () => document.querySelector("h1")?.focus());
      await done();
    },
  });
}
