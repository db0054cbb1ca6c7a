"""The Redis keys of formats 1 and 2. A name that ends in a colon is a prefix."""

ALL = "workup:"
FORMAT = "workup:format"  # string: earlier versions refuse to start if it is above theirs
SETUP = "workup:setup"  # string: JSON with the ids of the archive and of the text key. Absent in format 1.
UNFINISHED = "workup:unfinished"  # string: the id of the key before, until a rotation has ended
RESTORING = "workup:restoring"  # string: while it is set, no script of format 2 runs
SCRATCH = "workup:nothing"  # a scratch key, for testing whether Redis can load a dump
COUNTER = "workup:counter"  # string: the last `seq` of a job or a work-up

JOB = "workup:job:"  # hash: an `OldJob`
WORKUP = "workup:workup:"  # hash: an `OldWorkup`
TEXT = "workup:text:"  # hash: the parts of a job or of a note
DERIVED = "workup:derived:"  # set: what was made from this text
IDEMPOTENCY = "workup:idempotency:"  # string: BODY_SHA256:ID
CHOICES = "workup:choices"  # hash: a stage's long list of choices, by its hash

OUTBOX = "workup:outbox"  # sorted set: new webhooks, as job:ID, workup:ID or signed:ID
OUTBOX_TO = "workup:outbox:to:"  # sorted set for each address: the webhooks that have been taken from OUTBOX
OUTBOX_TRIES = "workup:outbox-tries"  # hash

LEDGER = "workup:ledger"  # stream: entry N has the id N-0. An archive takes all but the last.
ACCESS = "workup:access"  # stream, in the same form
REFUSALS = "workup:refusals"  # hash: refused keys by the minute
FINGERPRINTS = "workup:fingerprints"  # hash: engine_sha256 to the number of a ledger entry

RELEASES = "workup:releases"  # hash: a release's name to its record
RELEASE_STATE = "workup:release-state"  # hash: `default`
DEFINITIONS = "workup:definitions"  # hash: a release's definition, by its hash
PIECE = "workup:piece:"  # string: bytes of an adapter's file, by their hash

KEY_HOLDERS = "workup:key-holders"  # sorted set: processes, scored by when their leases expire
HEARTBEATS = "workup:heartbeats"  # sorted set: workers, in the same way
MANIFEST = "workup:manifest"  # string: what a worker last published
COUNTS = "workup:counts"  # hash: the metrics' counters
REVIEW_COUNTS = "workup:review-counts"  # hash: RELEASE|STAGE|reviewed and RELEASE|STAGE|changed
CHANGES = "workup:changes"  # channel: every API process subscribes to it

# Redis holds a store of one of these formats if it has any of these.
SIGNS_OF_DATA = (SETUP, COUNTER, LEDGER, ACCESS, RELEASES)
# The second word of each key that is deleted after an import. FORMAT and RESTORING stay, to keep earlier versions out.
KEY_FAMILIES = frozenset(
    """
    setup unfinished counter job workup text choices stream derived idempotency index queued line turns served sent
    leases deadlines handoffs resent outbox outbox-tries ledger access refusals fingerprints unfiled filed removals
    scrub scrubber releases release-state release-history definitions piece verdicts pinned key-holders slots workers
    heartbeats manifest counts review-counts samples
    """.split()  # noqa: SIM905
)
