"""Stores that earlier versions wrote, each with what that version's API then answered. Never change one.

They are named after their commits. `ids` names each job and work-up after what was done to it.
"""

import base64
import json
import lzma
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psycopg

STORES = Path(__file__).with_name("stores")
KEYS = "ward:ward-key,ito:ito-key:reviewer,ada:ada-key:admin"
# The leases of the processes that made a recording, which would be in the future of a clock that is behind.
_LEASES = ("workup:heartbeats", "workup:key-holders")


def recording(name, webhook=None):
    """With `webhook`, that address takes the place of the recorded one."""
    path = next(STORES.glob(f"{name}.json*"))
    text = lzma.decompress(path.read_bytes()).decode() if path.suffix == ".xz" else path.read_text()
    return json.loads(text.replace(json.loads(text)["webhook"], webhook) if webhook else text)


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
    """Into a SQLite file, or the PostgreSQL database at a URL."""
    script = "\n".join(recorded["archive"])
    if isinstance(place, Path):
        with closing(sqlite3.connect(place)) as connection:
            connection.executescript(script)
        return
    script = re.sub(r"\bX'(\w*)'", r"'\\x\1'", script.replace(" BLOB ", " BYTEA ").replace("WITHOUT ROWID", ""))
    with psycopg.connect(place, autocommit=True) as connection:
        connection.execute(script)


def seconds_since(recorded):
    return time.time() - recorded["time"] / 1000
