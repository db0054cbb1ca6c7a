// Whether a work-up's note has reached the FHIR server, and why not.

import { h } from "../core/dom.js";
import { formatDateTime } from "../core/format.js";
import { hasText } from "../core/runs.js";
import { noticeBox } from "./widgets.js";

const STATES = {
  pending: ["busy", "Not delivered yet."],
  delivered: ["good", "Delivered."],
  failed: ["bad", "Delivery failed."],
  not_sent: ["plain", "Not sent."],
};

export const canDeliverAgain = ({ delivery, jobs }) =>
  Boolean(delivery?.code) && delivery.state !== "not_sent" && jobs.every(hasText);

export function deliveryNotice({ delivery }) {
  if (!delivery) return null;
  const { state, code, message, http_status, detail, next_try_at, outdated } = delivery;
  const [tone, lead] = STATES[state];
  const isBehind = outdated && state === "delivered";
  return noticeBox(
    isBehind || (code && state === "pending") ? "warn" : tone,
    isBehind ? "An earlier note was delivered." : lead,
    isBehind ? "The changes since then are sent once they are signed." : message,
    http_status && ` It answered ${http_status}.`,
    code && next_try_at && ` The next try is on ${formatDateTime(next_try_at)}.`,
    detail && h("blockquote", { dir: "auto" }, detail),
  );
}
