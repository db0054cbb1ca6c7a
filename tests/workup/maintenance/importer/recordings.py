"""Stores that earlier versions wrote, each with what that version's API then answered. Never change one.

They are named after their commits. `ids` names each job and work-up after what was done to it.
"""

import base64
import json
import lzma
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from tests.support.site import Site

STORES = Path(__file__).with_name("stores")
KEYS = "ward:ward-key,ito:ito-key:reviewer,ada:ada-key:admin"
# The leases of the processes that made a recording, which would be in the future of a clock that is behind.
_LEASES = ("workup:heartbeats", "workup:key-holders")


def recording(name):
    path = next(STORES.glob(f"{name}.json*"))
    return json.loads(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes())


def with_webhook(recorded, address):
    """Points the recording's webhooks at this address."""
    stored = recorded["redis"]
    for key in [key for key in stored if key.startswith(("workup:job:", "workup:workup:"))]:
        if "webhook" in stored[key]["value"]:
            stored[key]["value"]["webhook"] = address
    if "archive" in recorded:
        recorded["archive"] = [line.replace(recorded["webhook"], address) for line in recorded["archive"]]
    return recorded


def load_redis(redis, recorded):
    pipe = redis.pipeline(transaction=False)
    write = {
        "string": pipe.set,
        "bytes": lambda key, value: pipe.set(key, base64.b64decode(value)),
        "hash": lambda key, fields: pipe.hset(key, mapping=fields),
        "set": lambda key, members: pipe.sadd(key, *members),
        "list": lambda key, items: pipe.rpush(key, *items),
        "zset": pipe.zadd,
        "stream": lambda key, entries: [pipe.xadd(key, fields, stamp) for stamp, fields in entries],
    }
    for key, stored in recorded["redis"].items():
        if key not in _LEASES:
            write[stored["type"]](key, stored["value"])
        if "ttl" in stored:
            pipe.pexpire(key, stored["ttl"])
    pipe.execute()


def load_files(folder, recorded):
    folder.mkdir(exist_ok=True)
    for name, text in recorded.get("files", {}).items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)


def load_archive(place, recorded):
    """Loads the archive into a SQLite file, or into the PostgreSQL database at a URL."""
    script = "\n".join(recorded["archive"])
    if isinstance(place, Path):
        with closing(sqlite3.connect(place)) as connection:
            connection.executescript(script)
        return
    script = re.sub(r"\bX'(\w*)'", r"'\\x\1'", script.replace(" BLOB ", " BYTEA ").replace("WITHOUT ROWID", ""))
    with psycopg.connect(place, autocommit=True) as connection:
        connection.execute(script)


def install(site, recorded):
    """Loads a recording as if its version had just stopped here. The archive goes in WORKUP_DATABASE_URL, if set."""
    data, url = site.folder / "data", site.environment.get("WORKUP_DATABASE_URL")
    load_redis(site.broker.redis, recorded)
    load_files(data, recorded)
    if "archive" in recorded:
        load_archive(site.db.location if url else data / "archive.sqlite", recorded)


def old_site(folder, base, **environment):
    """A site with the settings that the recordings were made under."""
    keys = {"WORKUP_TEXT_KEY_FILE": str(folder / "data" / "text.key"), "WORKUP_API_KEYS": KEYS}
    return Site(folder, base, **keys | environment)


def restrict_to_fields_of(then, now):
    """Returns `now` with only the fields that `then` has, because a later version may add fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: restrict_to_fields_of(value, now.get(name)) for name, value in then.items()}
    is_alike = isinstance(then, list) and isinstance(now, list) and len(then) == len(now)
    return [restrict_to_fields_of(*pair) for pair in zip(then, now, strict=True)] if is_alike else now
