// Records hold identities. For single sign-on an identity is not a name, so the API's answers also carry `names`.

const names = new Map();

/** Takes an answer of the API, and gives it back. */
export function learnNames(answer) {
  for (const part of [answer, ...(Array.isArray(answer?.items) ? answer.items : [])])
    for (const [identity, name] of Object.entries(part?.names ?? {})) names.set(identity, name);
  return answer;
}

/** For an `owner`, a `by` or a `reader`. Compare the identities themselves, since two people may share a name. */
export const shownName = (identity) => names.get(identity) ?? identity;
