// An action may put another button in its own place, as Replay does with Cancel. A double click must not press both.

const WITHIN_MS = 500;
const WITHIN_PIXELS = 30;

export function ignoreDoubleClicks() {
  let last = null;
  const onclick = (event) => {
    // A click from the keyboard or a script has no position.
    if (event.detail === 0) return;
    const button = event.target.closest("button");
    const isNear = last && Math.hypot(event.clientX - last.x, event.clientY - last.y) < WITHIN_PIXELS;
    const repeats = isNear && (event.detail > 1 || event.timeStamp - last.time < WITHIN_MS);
    if (
      repeats &&
      button &&
      last.button &&
      button !== last.button &&
      !last.button.matches(":is(.segments, .pager) *")
    ) {
      event.preventDefault();
      event.stopPropagation();
    } else last = { button, x: event.clientX, y: event.clientY, time: event.timeStamp };
  };
  addEventListener("click", onclick, true);
}
