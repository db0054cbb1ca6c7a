import { loadCaller } from "./core/caller.js";
import { watchErasures } from "./core/erasures.js";
import { redirect, start } from "./core/router.js";
import { accessPage } from "./pages/access.js";
import { comparePage } from "./pages/compare.js";
import { keysPage } from "./pages/keys.js";
import { driftPage } from "./pages/drift.js";
import { ledgerPage } from "./pages/ledger.js";
import { jobsPage, workupsPage } from "./pages/lists.js";
import { newPage } from "./pages/new.js";
import { notePage } from "./pages/note.js";
import { releasesPage } from "./pages/releases.js";
import { runPage } from "./pages/run.js";
import { statusPage } from "./pages/status.js";
import { waitingPage } from "./pages/waiting.js";
import { watchHealth } from "./parts/health.js";
import { ignoreSecondTaps } from "./parts/double-click.js";

ignoreSecondTaps();
watchHealth();
watchErasures();
start({
  "/": async (visit) => ((await loadCaller(visit.signal)).user ? newPage(visit) : redirect("/access")),
  "/workups": workupsPage,
  "/workups/:id": (visit) => runPage("workups", visit),
  "/review": waitingPage,
  "/review/:id": ({ id }) => redirect(`/workups/${id}`),
  "/note/:id": notePage,
  "/jobs": jobsPage,
  "/jobs/:id": (visit) => runPage("jobs", visit),
  "/releases": releasesPage,
  "/releases/compare": comparePage,
  "/releases/drift": driftPage,
  "/status": statusPage,
  "/ledger": ledgerPage,
  "/access": accessPage,
  "/keys": keysPage,
});
