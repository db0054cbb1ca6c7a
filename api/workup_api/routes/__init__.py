"""The API's routes, with a module for each resource."""

from workup_api.routes import (
    accounts,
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
    sign_in,
    status,
    workups,
)

ROUTERS = [
    module.router
    for module in (
        *(jobs, workups, review, notes, events, audit, accounts, releases, canvas),
        *(generate, openai, status, openapi, sign_in, console),
    )
]
