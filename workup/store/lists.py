"""Lists across Redis and the archive. They are newest first, except those of review. No owner is everyone."""

from collections.abc import Callable
from operator import itemgetter
from typing import TypeVar

from workup.store import keys, queries, reviews
from workup.store.database import Database
from workup.store.filed import Kind
from workup.types import ENDED, Job, Page, Workup

# A filter that few items pass gives a short page and a cursor, not a slow answer.
_MOST_EXAMINED = 1_000
_SCANNED_AT_ONCE = 5_000
Shown = TypeVar("Shown", Job, Workup)
Facets = dict[str, str | None]


def group_jobs(db: Database, owner: str | None, group: str) -> list[str]:
    """All of their ids, oldest first."""
    index = keys.index("jobs", owner, "group", group)
    return [each for each, _ in reversed(_places(db, "job", index, {"owner": owner, "group": group}, None, None))]


def jobs(db: Database, owner: str | None, cursor: int | None, limit: int, **filters: str | None) -> Page[Job]:
    """By `id` or its start, `status`, `stage`, `group`, `release`, and `review` for those that were accepted."""
    items, cursor = _filtered(db, "job", queries.jobs, owner, cursor, limit, filters)
    return Page[Job](items=items, next_cursor=cursor)


def workups(db: Database, owner: str | None, cursor: int | None, limit: int, **filters: str | None) -> Page[Workup]:
    """By `id` or its start, `status`, `group`, `release`, and `review` for those that need one."""

    def waiting(db: Database, ids: list[str]) -> list[Workup]:
        found = queries.workups(db, ids)
        reviews.unlist(db, [each.id for each in found if each.review and each.review.state in ("lapsed", "superseded")])
        return [each for each in found if each.review and each.review.state == "needed"]

    items, cursor = _filtered(
        db, "workup", waiting if filters.get("review") else queries.workups, owner, cursor, limit, filters
    )
    return Page[Workup](items=items, next_cursor=cursor)


def _filtered(
    db: Database,
    kind: Kind,
    read: Callable[[Database, list[str]], list[Shown]],
    owner: str | None,
    cursor: int | None,
    limit: int,
    filters: Facets,
) -> tuple[list[Shown], int | None]:
    wanted = {facet: value for facet, value in filters.items() if value}
    # A work-up's status follows from its jobs', so no index has it.
    indexed = [(facet, value) for facet, value in wanted.items() if (kind, facet) != ("workup", "status")]
    indexed = [(facet, value) for facet, value in indexed if facet != "id"]
    # Only its own index says that something is listed for review.
    if "review" in wanted:
        indexed = [("review", wanted["review"])]
    indexes = [keys.index(f"{kind}s", owner, *facet) for facet in indexed or [("all", "")]]
    compared = {facet: value for facet, value in wanted.items() if facet not in ("review", "id")}

    def load(ids: list[str]) -> list[Shown]:
        return [shown for shown in read(db, ids) if all(getattr(shown, f) == v for f, v in compared.items())]

    smallest = indexes[0] if len(indexes) == 1 else min(indexes, key=db.redis.zcard)
    return _page(db, kind, smallest, {"owner": owner, **wanted}, cursor, limit, load)


def _page(
    db: Database,
    kind: Kind,
    index: str,
    facets: Facets,
    cursor: int | None,
    limit: int,
    load: Callable[[list[str]], list[Shown]],
) -> tuple[list[Shown], int | None]:
    items: list[Shown] = []
    places: dict[str, int] = {}
    for _ in range(max(1, _MOST_EXAMINED // limit)):
        found = _places(db, kind, index, facets, cursor, limit + 1)
        places.update(found[:limit])
        items += load([each for each, _ in found[:limit]])
        if len(items) > limit:
            return items[:limit], places[items[limit - 1].id]
        cursor = found[limit - 1][1] if len(found) > limit else None
        if cursor is None or len(items) == limit:
            break
    return items, cursor


def _places(
    db: Database, kind: Kind, index: str, facets: Facets, cursor: int | None, most: int | None
) -> list[tuple[str, int]]:
    oldest_first, page = bool(facets.get("review")), {"start": 0, "num": most or -1}
    first, last = ("-inf", "+inf") if oldest_first else ("+inf", "-inf")
    read = db.redis.zrangebyscore if oldest_first else db.redis.zrevrangebyscore
    if start := facets.get("id"):
        found = dict(db.redis.zscan_iter(index, f"{start}*", _SCANNED_AT_ONCE, score_cast_func=int))
        if cursor is not None:
            found = {each: at for each, at in found.items() if (at > cursor if oldest_first else at < cursor)}
    else:
        after = first if cursor is None else f"({cursor}"
        found = dict(read(index, after, last, **page, withscores=True, score_cast_func=int))
    if db.archive and facets.get("status") in (None, *ENDED):
        found |= db.archive.places(kind, cursor, most, oldest_first, **facets)
    return sorted(found.items(), key=itemgetter(1), reverse=not oldest_first)[:most]
