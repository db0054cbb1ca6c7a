// Loads a release's stages and stage chains.

import { getJson } from "./api.js";

/**
 * The response of /v1/stages, plus `find` and `title`. `title` also handles a stage that has left the stage file.
 * It describes the default release unless `release` is given. A named stage chain replaces `chain` and sets
 * `chainName`.
 */
export async function loadStageConfig(signal, { release, chain } = {}) {
  const config = await getJson(`v1/stages${release ? `?release=${encodeURIComponent(release)}` : ""}`, signal);
  if (chain && Object.hasOwn(config.chains, chain))
    Object.assign(config, { chain: config.chains[chain], chainName: chain });
  const find = (name) => config.stages.find((stage) => stage.name === name);
  return { ...config, find, title: (name) => find(name)?.title ?? (name === "base" ? "Base model" : name) };
}

/** The stages of a run's own release. If that is missing, as after a restore, the default release is used. */
export const loadStageConfigOfRun = (run, signal) =>
  loadStageConfig(signal, run).catch((error) =>
    error.status === 404 ? loadStageConfig(signal) : Promise.reject(error),
  );
