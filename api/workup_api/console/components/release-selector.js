// Selects the release and the stage chain for new work. Both are kept in the URL, and a change redraws the form.

import { h } from "../core/dom.js";
import { loadReleases } from "../core/releases.js";
import { renderPage, saveQueryInUrl } from "../core/router.js";
import { loadStageConfig } from "../core/stage-config.js";
import { field, noticeBox, select } from "./widgets.js";

/** Returns the chosen `config`. Its `named` is the release to request, or undefined for the default release. */
export async function releaseSelector(defaultConfig, query, request, signal) {
  // A copy keeps its stage chain until another is chosen. Like any new work, it runs on the default release.
  const chain = query.has("chosen") ? query.get("chain") : (query.get("chain") ?? request?.chain);
  const wanted = query.get("release");
  const { ready } = await loadReleases(signal);
  const release = ready.includes(wanted) ? wanted : undefined;
  const config = {
    ...(release || chain ? await loadStageConfig(signal, { release, chain }) : defaultConfig),
    named: release,
  };

  const offer = (unset, names, chosen) =>
    names.length > 0 && select([["", unset], ...names.map((name) => [name, name])], chosen);
  const controls = {
    release:
      ready.some((name) => name !== defaultConfig.release) &&
      offer(`Default (${defaultConfig.release})`, ready, release),
    chain: offer("Default", Object.keys(config.chains), config.chainName),
  };
  const onchange = async ({ target }) => {
    const from = query.get("from");
    saveQueryInUrl({ from, chosen: from && 1, release: controls.release.value, chain: controls.chain.value });
    await renderPage();
    document.querySelector(`main select[name="${target.name}"]`)?.focus();
  };
  const fields = Object.entries({ release: "Release", chain: "Chain" }).map(
    ([name, label]) => controls[name] && field(label, Object.assign(controls[name], { name })),
  );
  const notes = [
    wanted &&
      !release &&
      noticeBox("warn", `The release ${wanted} takes no new work.`, "This form runs on the default release."),
    chain &&
      !config.chainName &&
      noticeBox("warn", `There is no chain ${chain} here.`, "This form runs the default chain."),
  ];
  return { config, notes, tools: fields.some(Boolean) && h("div.filters", { onchange }, fields) };
}
