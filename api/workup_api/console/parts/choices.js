// Which release and which chain new work runs on. Both are in the address, and the form is drawn again for each.

import { h } from "../core/dom.js";
import { loadReleases } from "../core/releases.js";
import { keepPlace, show } from "../core/router.js";
import { loadStageConfig } from "../core/stages.js";
import { field, note, select } from "./widgets.js";

/** The `config` is the chosen one. Its `named` is the release to ask for, unless that is whichever is live. */
export async function choices(live, query, request, signal) {
  // A copy keeps its chain until another is chosen, and runs on the live release as any new work does.
  const chain = query.has("chosen") ? query.get("chain") : (query.get("chain") ?? request?.chain);
  const wanted = query.get("release");
  const { ready } = await loadReleases(signal);
  const release = ready.includes(wanted) ? wanted : undefined;
  const config = { ...(release || chain ? await loadStageConfig(signal, { release, chain }) : live), named: release };

  const offer = (unset, names, chosen) =>
    names.length > 0 && select([["", unset], ...names.map((name) => [name, name])], chosen);
  const controls = {
    release: ready.some((name) => name !== live.release) && offer(`Live (${live.release})`, ready, release),
    chain: offer("Default", Object.keys(config.chains), config.chainName),
  };
  const onchange = async ({ target }) => {
    const from = query.get("from");
    keepPlace({ from, chosen: from && 1, release: controls.release.value, chain: controls.chain.value });
    await show();
    document.querySelector(`main select[name="${target.name}"]`)?.focus();
  };
  const fields = Object.entries({ release: "Release", chain: "Chain" }).map(
    ([name, label]) => controls[name] && field(label, Object.assign(controls[name], { name })),
  );
  const notes = [
    wanted &&
      !release &&
      note("warn", `The release ${wanted} takes no new work.`, "This form runs on the live stages."),
    chain && !config.chainName && note("warn", `There is no chain ${chain} here.`, "This form runs the default chain."),
  ];
  return { config, notes, tools: fields.some(Boolean) && h("div.filters", { onchange }, fields) };
}
