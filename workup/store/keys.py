"""Every Redis key. A name that ends in a colon is a prefix. The Lua scripts see each as `K.NAME`."""

FORMAT = "workup:format"  # the version of all that follows
COUNTER = "workup:counter"  # orders jobs in the lists and the queue

JOB = "workup:job:"  # hash: a `JobRecord`. No text.
WORKUP = "workup:workup:"  # hash: a `WorkupRecord`. No text.
TEXT = "workup:text:"  # hash: request, metadata, later_inputs, generation, result, error; or a note
STREAM = "workup:stream:"  # string: a running job's text so far
DERIVED = "workup:derived:"  # set: what was made from this job's text, and is erased with it
IDEMPOTENCY = "workup:idempotency:"  # string: the body's hash, and the id that it made
INDEX = "workup:index:"  # sorted sets of ids, named by `index`

QUEUED = "workup:queued"  # sorted set, in the order in which jobs will run
LEASES = "workup:leases"  # sorted set: running jobs, by when their lease lapses
DEADLINES = "workup:deadlines"  # sorted set: unended jobs, by when they are given up
HANDOFFS = "workup:handoffs"  # sorted set: ended canvas jobs whose next task may not have been sent
RESENT = "workup:resent:"  # short-lived: some reconciler has just sent this job again
OUTBOX = "workup:outbox"  # sorted set: new webhooks (job:ID or workup:ID), not yet in their address's queue
OUTBOX_TO = "workup:outbox:to:"  # sorted set for each address: its webhooks, by when they are due
OUTBOX_ADDRESSES = "workup:outbox:addresses"  # set: those that have such a queue
OUTBOX_TRIES = "workup:outbox-tries"  # hash: how often each has been tried

LEDGER = "workup:ledger"  # stream: entry N has the id N-0
FINGERPRINTS = "workup:fingerprints"  # hash: engine_sha256 to the number of the entry that holds the fingerprint

WORKERS = "workup:workers"  # hash: name to manifest
HEARTBEATS = "workup:heartbeats"  # sorted set: worker names, by when they count as gone
MANIFEST = "workup:manifest"  # string: the last manifest published, for when no worker is up
COUNTS = "workup:counts"  # hash: the metrics' counters
SAMPLES = "workup:samples"  # capped stream: one sample for each recently ended job

CHANGES = "workup:changes"  # channel: the id of a job whose state has changed
TEXT_NOTICE = "text:"  # goes before the id on that channel when only the job's text has grown
CANCELS = "workup:cancels"  # channel: the id of a running job that was ended from outside

EVERYONE = "*"


def index(kind: str, owner: str | None, facet: str = "all", value: str = "") -> str:
    """Jobs or work-ups of one owner, or of everyone, that have a status, a stage or a group."""
    return f"{INDEX}{kind}:{owner or EVERYONE}:{facet}:{value}"
