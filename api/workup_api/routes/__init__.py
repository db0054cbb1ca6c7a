"""Every route, a module for each noun."""

from workup_api.routes import audit, generate, jobs, reference, status, workups

ROUTERS = [module.router for module in (jobs, workups, audit, generate, status, reference)]
