// Records refer to people by identity. A single sign-on identity is not readable, so API responses also carry `names`.

const names = new Map();

/** Caches the `names` in an API response, and returns the response. */
export function cacheDisplayNames(answer) {
  for (const part of [answer, ...(Array.isArray(answer?.items) ? answer.items : [])])
    for (const [identity, name] of Object.entries(part?.names ?? {})) names.set(identity, name);
  return answer;
}

/** The name to show for an `owner`, `by` or `reader`. Compare identities, not names: two people may share a name. */
export const displayName = (identity) => names.get(identity) ?? identity;
