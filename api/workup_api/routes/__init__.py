"""Every route, a module for each noun."""

from workup_api.routes import (
    audit,
    canvas,
    console,
    events,
    generate,
    jobs,
    notes,
    openai,
    openapi,
    releases,
    review,
    status,
    workups,
)

ROUTERS = [
    module.router
    for module in (
        *(jobs, workups, review, notes, events, audit, releases, canvas),
        *(generate, openai, status, openapi, console),
    )
]
