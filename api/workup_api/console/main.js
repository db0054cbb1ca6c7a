import { loadCaller } from "./core/caller.js";
import { watchErasures } from "./core/erased-drafts.js";
import { redirect, startRouter } from "./core/router.js";
import { accessPage } from "./pages/access.js";
import { comparePage } from "./pages/compare.js";
import { keysPage } from "./pages/keys.js";
import { driftPage } from "./pages/drift.js";
import { ledgerPage } from "./pages/ledger.js";
import { jobsPage, workupsPage } from "./pages/lists.js";
import { newWorkupPage } from "./pages/new-workup.js";
import { notePage } from "./pages/note.js";
import { releasesPage } from "./pages/releases.js";
import { runPage } from "./pages/run.js";
import { statusPage } from "./pages/status.js";
import { reviewQueuePage } from "./pages/review-queue.js";
import { watchHealth } from "./components/health-banner.js";
import { ignoreDoubleClicks } from "./components/double-click.js";

ignoreDoubleClicks();
watchHealth();
watchErasures();
startRouter({
  "/": async (visit) => ((await loadCaller(visit.signal)).user ? newWorkupPage(visit) : redirect("/access")),
  "/workups": workupsPage,
  "/workups/:id": (visit) => runPage("workups", visit),
  "/review": reviewQueuePage,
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
