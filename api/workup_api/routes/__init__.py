"""Every route, a module for each noun."""

from workup_api.routes import audit, console, events, generate, jobs, openai, openapi, status, workups

ROUTERS = [module.router for module in (jobs, workups, events, audit, generate, openai, status, openapi, console)]
