-- What a column calls JSON is kept as text: jsonb refuses \u0000, which a tool's output may hold.

CREATE TABLE forkagent.histories (
    hash text PRIMARY KEY,
    records text NOT NULL  -- JSON: the settings and the messages that items fork from
);

CREATE TABLE forkagent.jobs (
    id text PRIMARY KEY,
    submitted timestamptz NOT NULL DEFAULT now(),
    title text NOT NULL,
    model text NOT NULL,
    history text NOT NULL REFERENCES forkagent.histories,
    plan text NOT NULL,  -- JSON: the stages, the workspace, the check and the limits
    session text NOT NULL,  -- the id of the session that it becomes; a resume gives it a new one
    budget float8 NOT NULL,
    concurrency bigint NOT NULL,
    spent float8 NOT NULL DEFAULT 0,
    cancelled boolean NOT NULL DEFAULT false
);

CREATE TABLE forkagent.items (
    job text REFERENCES forkagent.jobs ON DELETE CASCADE,
    number int,
    item text NOT NULL,  -- JSON
    workflow text NOT NULL,
    status text NOT NULL DEFAULT 'queued',
    reason text NOT NULL DEFAULT '',
    answer text NOT NULL DEFAULT '',
    stage int NOT NULL DEFAULT 0,
    worker text,
    attempt int NOT NULL DEFAULT 0,  -- only the latest may write
    records int NOT NULL DEFAULT 0,
    usage jsonb,
    cost_usd float8 DEFAULT 0,
    spent float8 NOT NULL DEFAULT 0,
    started timestamptz,
    ended timestamptz,
    changed xid8 NOT NULL DEFAULT pg_current_xact_id(),
    PRIMARY KEY (job, number)
);
CREATE INDEX ON forkagent.items (job, changed);
CREATE INDEX ON forkagent.items (worker) WHERE status = 'running';

CREATE TABLE forkagent.records (
    job text,
    item int,
    seq int,
    stage int NOT NULL,
    worker text NOT NULL,
    type text GENERATED ALWAYS AS (split_part(record, '"', 4)) STORED,
    record text NOT NULL,  -- JSON, as in a session file
    PRIMARY KEY (job, item, seq),
    FOREIGN KEY (job, item) REFERENCES forkagent.items ON DELETE CASCADE
);

CREATE VIEW forkagent.calls AS
SELECT r.job, r.item, r.stage, r.worker, j.history,
    record::json ->> 'agent' AS agent,
    record::json ->> 'model' AS model,
    record::jsonb -> 'usage' AS usage,
    (record::json ->> 'cost_usd')::float8 AS cost_usd,
    to_timestamp((record::json ->> 'time')::float8) AS ended
FROM forkagent.records r JOIN forkagent.jobs j ON j.id = r.job
WHERE r.type = 'charge';

CREATE TABLE forkagent.trees (
    job text REFERENCES forkagent.jobs ON DELETE CASCADE,
    tree text,
    pack bytea NOT NULL,  -- git's objects, less those of the tree that the job starts from
    PRIMARY KEY (job, tree)
);
ALTER TABLE forkagent.trees ALTER pack SET STORAGE EXTERNAL;  -- it is compressed already

CREATE TABLE forkagent.workers (
    id text PRIMARY KEY,
    slots int NOT NULL,
    seen timestamptz NOT NULL
);

-- A model call in flight.
CREATE TABLE forkagent.leases (
    id text PRIMARY KEY,
    job text NOT NULL,
    item int NOT NULL,
    worker text NOT NULL,
    slots int NOT NULL,
    dollars float8 NOT NULL
);
CREATE INDEX ON forkagent.leases (job, item);

-- A shared history in the prompt cache, or on its way there.
CREATE TABLE forkagent.prefixes (
    digest bytea PRIMARY KEY,
    writer text,  -- the worker that is writing it
    ticket text,
    until timestamptz NOT NULL  -- when the entry lapses, or the writer's turn does
);
