// A work-up's interviews: which one is open, and the conversation that later stages get as their case.

export const MODEL_SPEAKER = "model";
export const isModelQuestion = ({ role, name }) => role === "assistant" && name === MODEL_SPEAKER;
export const awaitsAnswer = (run) => run.status === "needs_input" && Boolean(run.waiting_for.turn);
export const awaitsFindings = (run) => run.status === "needs_input" && !run.waiting_for.turn;

/** The event that ended this stage's interview. An event from before an amendment restarted it is ignored. */
export function interviewEndEvent({ history, jobs }, stage) {
  const first = jobs.find((job) => job.stage === stage);
  const event = history.findLast((each) => each.kind === "interview_end" && each.stage === stage);
  return event && first && new Date(event.at) >= new Date(first.created_at) ? event : undefined;
}

/** The stage whose question is being written or waits for its answer, if there is one. */
export function openInterviewStage(run) {
  const last = run.jobs?.at(-1);
  if (!last?.turn || run.replay_of) return undefined;
  const isWriting = ["queued", "running"].includes(run.status) && !interviewEndEvent(run, last.stage);
  return isWriting || awaitsAnswer(run) ? last.stage : undefined;
}

/** The case, and then each answered question with its answer. A quote's `turn` is an index into this. */
export function conversationOf(given, jobs) {
  const turns = jobs
    .filter((job) => job.answer)
    .flatMap(({ question, answer }) => [
      // A replay has the answer before it has written the question again.
      { role: "assistant", name: MODEL_SPEAKER, content: question ?? "…" },
      { role: "user", content: answer },
    ]);
  if (!turns.length) return given;
  return [...(typeof given === "string" ? [{ role: "user", content: given }] : given), ...turns];
}

/** The indexes of the patient's messages that answer the question at `index`. Empty if that is not a question. */
export function answerIndexes(turns, index) {
  const found = [];
  if (turns[index]?.role !== "assistant") return found;
  for (let at = index + 1; at < turns.length && !(turns[at].role === "assistant" && turns[at].content); at++)
    if (turns[at].role === "user") found.push(at);
  return found;
}
