// A work-up's interviews: which one is open, and the conversation that later stages get as their case.

export const MODEL = "model";
export const isModelsQuestion = ({ role, name }) => role === "assistant" && name === MODEL;
export const awaitsAnswer = (run) => run.status === "needs_input" && Boolean(run.waiting_for.turn);
export const awaitsFindings = (run) => run.status === "needs_input" && !run.waiting_for.turn;

/** The event that ended this stage's interview. One from before an amendment restarted it does not count. */
export function endOf({ history, jobs }, stage) {
  const first = jobs.find((job) => job.stage === stage);
  const event = history.findLast((each) => each.kind === "interview_end" && each.stage === stage);
  return event && first && new Date(event.at) >= new Date(first.created_at) ? event : undefined;
}

/** The stage whose question is being written or waits for its answer, if there is one. */
export function openInterview(run) {
  const last = run.jobs?.at(-1);
  if (!last?.turn || run.replay_of) return undefined;
  const isWriting = ["queued", "running"].includes(run.status) && !endOf(run, last.stage);
  return isWriting || awaitsAnswer(run) ? last.stage : undefined;
}

/** The case, and then each answered question with its answer. A quote's `turn` is an index into this. */
export function conversationOf(given, jobs) {
  const turns = jobs
    .filter((job) => job.answer)
    .flatMap(({ question, answer }) => [
      // A replay has the answer before it has written the question again.
      { role: "assistant", name: MODEL, content: question ?? "…" },
      { role: "user", content: answer },
    ]);
  if (!turns.length) return given;
  return [...(typeof given === "string" ? [{ role: "user", content: given }] : given), ...turns];
}

/** The indexes of the messages in which the patient answers the question at this index. None if it is no question. */
export function answersTo(turns, index) {
  const found = [];
  if (turns[index]?.role !== "assistant") return found;
  for (let at = index + 1; at < turns.length && !(turns[at].role === "assistant" && turns[at].content); at++)
    if (turns[at].role === "user") found.push(at);
  return found;
}
