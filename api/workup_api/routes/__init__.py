"""Every route, a module for each noun."""

from workup_api.routes import audit, console, events, generate, jobs, openai, openapi, releases, status, workups

ROUTERS = [
    module.router for module in (jobs, workups, events, audit, releases, generate, openai, status, openapi, console)
]
