import { start } from "./core/router.js";
import { ledgerPage } from "./pages/ledger.js";
import { jobsPage, workupsPage } from "./pages/lists.js";
import { newPage } from "./pages/new.js";
import { runPage } from "./pages/run.js";
import { statusPage } from "./pages/status.js";
import { watchHealth } from "./parts/health.js";
import { ignoreSecondTaps } from "./parts/taps.js";

ignoreSecondTaps();
watchHealth();
start({
  "/": newPage,
  "/workups": workupsPage,
  "/workups/:id": (visit) => runPage("workups", visit),
  "/jobs": jobsPage,
  "/jobs/:id": (visit) => runPage("jobs", visit),
  "/status": statusPage,
  "/ledger": ledgerPage,
});
