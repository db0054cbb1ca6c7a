"""Every Redis key. A name that ends in a colon is a prefix. The Lua scripts see each as `K.NAME`."""

ALL = "workup:"
FORMAT = "workup:format"  # the version of all that follows
SETUP = "workup:setup"  # string: a `Setup`. Absent in format 1.
UNFINISHED = "workup:unfinished"  # string: set while data is brought into line with the setup. The key before.
RESTORING = "workup:restoring"  # string: a restore has begun and has not ended
NOTHING = "workup:nothing"  # never exists
COUNTER = "workup:counter"  # orders jobs in the lists and the queue

JOB = "workup:job:"  # hash: a `JobRecord`. No text.
WORKUP = "workup:workup:"  # hash: a `WorkupRecord`. No text.
TEXT = "workup:text:"  # hash: request, metadata, reason, later_inputs, generation, result, error, media; or a note
CHOICES = "workup:choices"  # hash: a stage's long list of choices, by its hash
STREAM = "workup:stream:"  # string: a running job's text so far
DERIVED = "workup:derived:"  # set: what was made from this job's text, and is erased with it
IDEMPOTENCY = "workup:idempotency:"  # string: the body's hash, and the id that it made
INDEX = "workup:index:"  # sorted sets of ids, named by `index`

QUEUED = "workup:queued"  # sorted set, by rank and then arrival
LINE = "workup:line:"  # sorted set for each RANK:OWNER: its part of the queue
TURNS = "workup:turns"  # sorted set: those lines, in the order of their turns
SERVED = "workup:served"  # hash: when each line last had its turn, by the counter
SENT = "workup:sent"  # sorted set: queued jobs that have a message on its way
LEASES = "workup:leases"  # sorted set: running jobs, by when their lease lapses
DEADLINES = "workup:deadlines"  # sorted set: unended jobs, by when they are given up
HANDOFFS = "workup:handoffs"  # sorted set: ended canvas jobs whose next task may not have been sent
RESENT = "workup:resent:"  # short-lived: some reconciler has just sent this job again
OUTBOX = "workup:outbox"  # sorted set: new webhooks (job:ID, workup:ID or signed:ID), not yet in their address's queue
OUTBOX_TO = "workup:outbox:to:"  # sorted set for each address: its webhooks, by when they are due
OUTBOX_ADDRESSES = "workup:outbox:addresses"  # set: those that have such a queue
OUTBOX_TRIES = "workup:outbox-tries"  # hash: how often each has been tried

LEDGER = "workup:ledger"  # stream: entry N has the id N-0. The archive takes all but the last.
ACCESS = "workup:access"  # stream: the access record, in the same form
ACCESS_TO = "workup:access:to:"  # sorted set: the numbers of that stream's entries about one job
REFUSALS = "workup:refusals"  # hash: refused keys by the minute, until the access record has them
FINGERPRINTS = "workup:fingerprints"  # hash: engine_sha256 to the number of the entry that holds the fingerprint

UNFILED = "workup:unfiled"  # sorted set: what has ended (job:ID or workup:ID), by when the drain looks at it
FILED = "workup:filed"  # hash: how many entries of each stream the archive has
REMOVALS = "workup:removals"  # counts what was recalled from the archive and has left Redis again
SCRUB = "workup:scrub"  # hash: how many erasures there have been, and how many have reached the files
SCRUBBER = "workup:scrubber"  # short-lived: some process has just begun a scrub

RELEASES = "workup:releases"  # hash: a release's name to its `ReleaseRecord`
RELEASE_STATE = "workup:release-state"  # hash: the default's name, and a version that is new after each change
RELEASE_HISTORY = "workup:release-history"  # list: each `ReleaseChange`
DEFINITIONS = "workup:definitions"  # hash: a release's `Definition`, by its hash
PIECE = "workup:piece:"  # string: bytes of an adapter's file, by their hash. It expires unless a release holds it.
VERDICTS = "workup:verdicts:"  # hash for each release: a worker's name to its `Verdict`
PINNED = "workup:pinned:"  # set for each release: its jobs that have not ended

KEY_HOLDERS = "workup:key-holders"  # sorted set: each process with the ids of its text keys, by when it counts as gone
SLOTS = "workup:slots"  # hash: a worker's name to its number of slots
WORKERS = "workup:workers"  # hash: name to manifest
HEARTBEATS = "workup:heartbeats"  # sorted set: worker names, by when they count as gone
MANIFEST = "workup:manifest"  # string: the last manifest published, for when no worker is up
COUNTS = "workup:counts"  # hash: the metrics' counters
REVIEW_COUNTS = "workup:review-counts"  # hash: RELEASE|STAGE|reviewed and RELEASE|STAGE|changed
SAMPLES = "workup:samples"  # capped stream: one sample for each recently ended job

CHANGES = "workup:changes"  # channel: the id of a job whose state has changed
TEXT_NOTICE = "text:"  # goes before the id on that channel when only the job's text has grown
CANCELS = "workup:cancels"  # channel: the id of a running job that was ended from outside

EVERYONE = "*"


def index(kind: str, owner: str | None, facet: str = "all", value: str = "") -> str:
    """Jobs or work-ups of one owner, or of everyone, that have a status, a stage, a group, a release or a review."""
    return f"{INDEX}{kind}:{owner or EVERYONE}:{facet}:{value}"


def indexes(kind: str, owner: str, **facets: str | None) -> list[str]:
    """All that hold an item with this owner and these facets."""
    named = [("all", ""), *((facet, value) for facet, value in facets.items() if value)]
    return [index(kind, scope, facet, value) for scope in (owner, None) for facet, value in named]
