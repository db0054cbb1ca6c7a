-- Every table, for SQLite and PostgreSQL. Times are milliseconds since 1970. Patient text is only in wu_texts.
-- ROW_ID and BYTES are placeholders, which each dialect replaces with its own types.

-- JSON values such as id, format, text_keys (the key ids in use, the current one last) and default_release.
CREATE TABLE wu_settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- Text ----------------------------------------------------------------------------------------------------------------

-- One data key for each job, work-up, note and saved canvas message, encrypted under the text key.
-- A second key, with the id `ID receipt`, encrypts the hashes of that text. It survives expiry, but not erasure.
CREATE TABLE wu_data_keys (seq ROW_ID, id TEXT NOT NULL UNIQUE, wrapped BYTES NOT NULL);
CREATE TABLE wu_texts (
    id TEXT NOT NULL, name TEXT NOT NULL, chunk INTEGER NOT NULL, encrypted BYTES NOT NULL,
    PRIMARY KEY (id, name, chunk)
);
-- Erasing an origin also erases each copy.
CREATE TABLE wu_copies (origin TEXT NOT NULL, copy TEXT NOT NULL, PRIMARY KEY (origin, copy));
-- kind is job, workup, note or upload.
CREATE TABLE wu_expiries (id TEXT PRIMARY KEY, kind TEXT NOT NULL, due BIGINT NOT NULL);
CREATE INDEX wu_expiries_due ON wu_expiries (due);

-- Jobs ----------------------------------------------------------------------------------------------------------------

-- jobs/records.py describes the columns.
CREATE TABLE wu_jobs (
    seq ROW_ID, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, stage TEXT NOT NULL, status TEXT NOT NULL,
    rank INTEGER NOT NULL, "group" TEXT, webhook TEXT, release_id INTEGER, submitted_sha256 TEXT,
    workup TEXT, sources TEXT, original TEXT, skips_review BOOLEAN NOT NULL DEFAULT FALSE,
    on_canvas BOOLEAN NOT NULL DEFAULT FALSE, draws_on_earlier BOOLEAN NOT NULL DEFAULT FALSE,
    announced BOOLEAN NOT NULL DEFAULT FALSE, delivery TEXT,
    queue_rank INTEGER, queue_owner TEXT, queue_seq BIGINT,
    attempts INTEGER NOT NULL DEFAULT 0, lease_token TEXT, lease_until BIGINT, worker TEXT,
    created BIGINT NOT NULL, queued BIGINT, started BIGINT, finished BIGINT, deadline BIGINT, give_up_at BIGINT,
    error_code TEXT, error_param TEXT, finish_reason TEXT, generated_tokens INTEGER NOT NULL DEFAULT 0,
    receipt TEXT, replay TEXT, ledger_seq BIGINT, worker_engine TEXT, text_state TEXT NOT NULL DEFAULT 'kept',
    turn INTEGER, asked BOOLEAN NOT NULL DEFAULT FALSE, answer_seq BIGINT, correction TEXT, "index" INTEGER,
    held TEXT, amends TEXT, amended_by TEXT, superseded_by TEXT,
    reviewed BOOLEAN NOT NULL DEFAULT FALSE, in_dataset BOOLEAN NOT NULL DEFAULT FALSE,
    rejected BOOLEAN NOT NULL DEFAULT FALSE, private BYTES
);
CREATE INDEX wu_jobs_owner ON wu_jobs (owner, seq);
CREATE INDEX wu_jobs_status ON wu_jobs (status, seq);
CREATE INDEX wu_jobs_owner_status ON wu_jobs (owner, status, seq);
CREATE INDEX wu_jobs_stage ON wu_jobs (stage, seq);
CREATE INDEX wu_jobs_release ON wu_jobs (release_id, seq);
CREATE INDEX wu_jobs_group ON wu_jobs ("group", seq) WHERE "group" IS NOT NULL;
CREATE INDEX wu_jobs_dataset ON wu_jobs (seq) WHERE in_dataset;
CREATE INDEX wu_jobs_reviewed ON wu_jobs (finished) WHERE reviewed OR rejected;
CREATE INDEX wu_jobs_queue ON wu_jobs (queue_rank, queue_owner, queue_seq) WHERE queue_rank IS NOT NULL;
CREATE INDEX wu_jobs_give_up ON wu_jobs (give_up_at) WHERE give_up_at IS NOT NULL;
CREATE INDEX wu_jobs_finished ON wu_jobs (finished) WHERE finished IS NOT NULL;

-- Each owner has a queue for each rank. `tail` is the last queue_seq given out, and the lowest `turn` goes next.
CREATE TABLE wu_queues (
    rank INTEGER NOT NULL, owner TEXT NOT NULL, length INTEGER NOT NULL, tail BIGINT NOT NULL, turn BIGINT NOT NULL,
    PRIMARY KEY (rank, owner)
);
CREATE TABLE wu_idempotency (key_sha256 TEXT PRIMARY KEY, body_hmac TEXT NOT NULL, id TEXT NOT NULL, due BIGINT NOT NULL);
CREATE INDEX wu_idempotency_due ON wu_idempotency (due);

-- Text that a user's own task hands to the next stage of a canvas. It is in wu_texts, as the part `note`.
CREATE TABLE wu_notes (id TEXT PRIMARY KEY, owner TEXT NOT NULL, "group" TEXT, sources TEXT NOT NULL);
-- Canvas jobs whose next task has not been sent yet. `ended` is when the job ended, or 0 if it ended in the queue.
CREATE TABLE wu_handoffs (job_id TEXT PRIMARY KEY, ended BIGINT, locked_until BIGINT NOT NULL DEFAULT 0);

-- Work-ups ------------------------------------------------------------------------------------------------------------

-- workflows/records.py describes the columns.
CREATE TABLE wu_workups (
    seq ROW_ID, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, status TEXT NOT NULL, "group" TEXT, webhook TEXT,
    release_id INTEGER, chain TEXT, chain_stages TEXT NOT NULL, stages TEXT NOT NULL, ruled_by TEXT,
    skips_review BOOLEAN NOT NULL DEFAULT FALSE, replay_of TEXT, version INTEGER NOT NULL DEFAULT 0,
    created BIGINT NOT NULL, deadline BIGINT, waiting_since BIGINT, stopped BIGINT, awaited TEXT,
    skipped TEXT, closed TEXT, interviewed BOOLEAN NOT NULL DEFAULT FALSE,
    needs_signature BOOLEAN NOT NULL DEFAULT FALSE, withdrawn BOOLEAN NOT NULL DEFAULT FALSE,
    signed BOOLEAN NOT NULL DEFAULT FALSE, text_state TEXT NOT NULL DEFAULT 'kept',
    signed_notes TEXT, delivery TEXT, delivery_state TEXT
);
CREATE INDEX wu_workups_created ON wu_workups (created, seq);
CREATE INDEX wu_workups_owner ON wu_workups (owner, created, seq);
CREATE INDEX wu_workups_status ON wu_workups (status, created, seq);
CREATE INDEX wu_workups_owner_status ON wu_workups (owner, status, created, seq);
CREATE INDEX wu_workups_release ON wu_workups (release_id, created, seq);
CREATE INDEX wu_workups_group ON wu_workups ("group", created, seq) WHERE "group" IS NOT NULL;
CREATE INDEX wu_workups_delivery ON wu_workups (delivery_state, created, seq) WHERE delivery_state IS NOT NULL;
CREATE INDEX wu_workups_signed ON wu_workups (created, seq) WHERE signed;
CREATE INDEX wu_workups_owner_signed ON wu_workups (owner, created, seq) WHERE signed;

-- Every job that a work-up has had. `step` counts from 0, and has at most one current job.
CREATE TABLE wu_steps (
    workup_id TEXT NOT NULL, job_id TEXT NOT NULL, step INTEGER NOT NULL, is_current BOOLEAN NOT NULL,
    PRIMARY KEY (workup_id, job_id)
);
CREATE INDEX wu_steps_job ON wu_steps (job_id);
-- A work-up's history. `details` is JSON with the other fields of a HistoryEvent, and for a signature its `seen`.
CREATE TABLE wu_events (
    seq ROW_ID, workup_id TEXT NOT NULL, kind TEXT NOT NULL, at BIGINT NOT NULL, actor TEXT, details TEXT NOT NULL
);
CREATE INDEX wu_events_workup ON wu_events (workup_id, seq);
-- The work-ups that each person has signed, by their `created` and `seq`, which is the order of a list.
CREATE TABLE wu_signers (
    signer TEXT NOT NULL, created BIGINT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (signer, created, seq)
);
-- Where the latest amendment differs from a model's job, as JSON Pointers that hold only names from its schema.
CREATE TABLE wu_corrected_fields (job_id TEXT NOT NULL, field TEXT NOT NULL, PRIMARY KEY (job_id, field));
-- Ids that an earlier version gave to what is now one work-up.
CREATE TABLE wu_aliases (id TEXT PRIMARY KEY, workup_id TEXT NOT NULL);

-- Webhooks that have not been delivered. `id` is the webhook-id, and `about` names the job or work-up for the log.
-- A row with the address `fhir` says that a work-up's note is to be sent.
CREATE TABLE wu_outbox (
    id TEXT PRIMARY KEY, address TEXT NOT NULL, about TEXT NOT NULL, body TEXT NOT NULL, due BIGINT NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX wu_outbox_due ON wu_outbox (address, due);

-- Releases ------------------------------------------------------------------------------------------------------------

-- `details` is JSON with the other fields of a ReleaseRecord.
CREATE TABLE wu_releases (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, sha256 TEXT NOT NULL, state TEXT NOT NULL, details TEXT NOT NULL
);
CREATE TABLE wu_definitions (sha256 TEXT PRIMARY KEY, definition TEXT NOT NULL);
-- The ledger entries that changed a release.
CREATE TABLE wu_release_changes (ledger_seq BIGINT PRIMARY KEY);
-- Whether each worker could load each release.
CREATE TABLE wu_verdicts (
    release_id INTEGER NOT NULL, worker TEXT NOT NULL, verdict TEXT NOT NULL, PRIMARY KEY (release_id, worker)
);
-- The jobs that each adapter of a release was trained on. They may be another server's.
CREATE TABLE wu_lineage (
    release_sha256 TEXT NOT NULL, stage TEXT NOT NULL, job_id TEXT NOT NULL, PRIMARY KEY (release_sha256, stage, job_id)
);
CREATE INDEX wu_lineage_job ON wu_lineage (job_id);
-- Chunks of adapter files, and stages' long lists of choices. An unclaimed blob is deleted when it is due.
CREATE TABLE wu_blobs (sha256 TEXT PRIMARY KEY, content BYTES NOT NULL);
CREATE TABLE wu_unclaimed_blobs (sha256 TEXT PRIMARY KEY, due BIGINT NOT NULL);

-- Keys and people -----------------------------------------------------------------------------------------------------

-- API keys. `id` is the start of the key's hash. A revoked key keeps its row.
CREATE TABLE wu_keys (
    seq ROW_ID, id TEXT NOT NULL UNIQUE, sha256 TEXT NOT NULL UNIQUE, name TEXT NOT NULL, role TEXT NOT NULL,
    created BIGINT NOT NULL, created_by TEXT NOT NULL, revoked BIGINT, revoked_by TEXT
);
-- People who have used single sign-on. `id` is the identity that other tables hold, and `name` is the display name.
CREATE TABLE wu_people (
    id TEXT PRIMARY KEY, issuer TEXT NOT NULL, subject TEXT NOT NULL, name TEXT NOT NULL, ledger_seq BIGINT NOT NULL
);

-- Audit ---------------------------------------------------------------------------------------------------------------

CREATE TABLE wu_ledger (seq ROW_ID, line TEXT NOT NULL);
-- The hash of the `size` entries after the first `start`, in the ledger's Merkle tree.
CREATE TABLE wu_tree (size BIGINT NOT NULL, start BIGINT NOT NULL, hash BYTES NOT NULL, PRIMARY KEY (size, start));
CREATE TABLE wu_access (seq ROW_ID, line TEXT NOT NULL);
-- Which entries of the access log name a job.
CREATE TABLE wu_reads (job_id TEXT NOT NULL, access_seq BIGINT NOT NULL, PRIMARY KEY (job_id, access_seq));
-- Counts of requests without a valid key, by the minute, until they are written to the access log.
CREATE TABLE wu_refusals (minute BIGINT PRIMARY KEY, count BIGINT NOT NULL);
-- Which ledger entry holds an engine's fingerprint.
CREATE TABLE wu_fingerprints (engine_sha256 TEXT PRIMARY KEY, ledger_seq BIGINT NOT NULL);
-- The metrics' counters, and the counts of reviews. A name is a metric and its labels, joined by |.
CREATE TABLE wu_counters (name TEXT PRIMARY KEY, value DOUBLE PRECISION NOT NULL);

-- Running processes and sessions, which a backup leaves out -----------------------------------------------------------

CREATE TABLE wu_workers (name TEXT PRIMARY KEY, slots INTEGER NOT NULL, until BIGINT NOT NULL, manifest TEXT NOT NULL);
-- Each API and worker process, with the ids of the text keys that it can read.
CREATE TABLE wu_processes (name TEXT PRIMARY KEY, text_keys TEXT NOT NULL, until BIGINT NOT NULL);
-- Browsers that are signed in, by the hash of the cookie's token. `group_names` is a JSON list.
CREATE TABLE wu_sessions (
    sha256 TEXT PRIMARY KEY, person TEXT NOT NULL, group_names TEXT NOT NULL, expires BIGINT NOT NULL
);
