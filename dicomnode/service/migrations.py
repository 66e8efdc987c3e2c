"""The ledger's schema. Entry n takes it from version n to n + 1: append, never edit.

Times are seconds since the epoch. Paths are relative to the data folder, which may be moved.
"""

MIGRATIONS = (
    """
    CREATE TABLE series (
        id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused: logs and the audit trail name it
        identity TEXT NOT NULL,                -- a digest of patient, study and series
        parent_id INTEGER REFERENCES series ON DELETE CASCADE,  -- a further acquisition of it
        anchor TEXT,                           -- one slice of the acquisition that this row is
        part TEXT NOT NULL DEFAULT '',
        series_uid TEXT NOT NULL,
        study_uid TEXT NOT NULL,
        patient_id TEXT NOT NULL,
        issuer TEXT NOT NULL,
        patient_name TEXT NOT NULL,
        birth_date TEXT NOT NULL,
        accession TEXT NOT NULL,
        study_date TEXT NOT NULL,
        study_time TEXT NOT NULL,
        modality TEXT NOT NULL,
        series_number INTEGER,
        description TEXT NOT NULL,
        search TEXT NOT NULL,
        origin TEXT NOT NULL,
        sender TEXT NOT NULL,
        state TEXT NOT NULL,
        reason_code TEXT,
        reason_message TEXT,
        instance_count INTEGER NOT NULL DEFAULT 0,  -- acknowledged, dropped ones included
        has_images INTEGER NOT NULL DEFAULT 0,
        sealed INTEGER NOT NULL DEFAULT 0,     -- the sender said that it has no more
        forced INTEGER NOT NULL DEFAULT 0,     -- an operator asked for the analysis
        attempts INTEGER NOT NULL DEFAULT 0,
        first_received_at REAL NOT NULL,
        last_received_at REAL NOT NULL,
        due_at REAL NOT NULL DEFAULT 0,
        changed_at REAL NOT NULL,
        started_at REAL,
        analysed_at REAL,
        revision INTEGER NOT NULL DEFAULT 0,
        reviewer TEXT,
        node_count INTEGER,
        enlarged_count INTEGER,
        mass_count INTEGER,
        largest_short_axis_mm REAL,
        warnings TEXT NOT NULL DEFAULT ''      -- the latest revision's codes, between spaces
    );
    CREATE UNIQUE INDEX series_by_identity ON series (identity) WHERE parent_id IS NULL;
    CREATE INDEX series_by_parent ON series (parent_id) WHERE parent_id IS NOT NULL;
    CREATE INDEX series_by_state ON series (state, due_at);
    CREATE INDEX series_by_study ON series (study_uid);
    CREATE INDEX series_by_patient ON series (patient_id, issuer);
    CREATE INDEX series_for_worklist ON series (id, state, reason_code, search);

    CREATE TABLE instances (
        series_id INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
        sop_instance_uid TEXT NOT NULL,
        path TEXT,                             -- NULL: acknowledged and dropped
        checksum INTEGER,
        header TEXT,
        PRIMARY KEY (series_id, sop_instance_uid)
    );

    CREATE TABLE revisions (
        series_id INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
        number INTEGER NOT NULL,
        folder TEXT NOT NULL,
        created_at REAL NOT NULL,
        cause TEXT NOT NULL,
        analysed INTEGER NOT NULL,             -- 0: a "not analysed" picture
        reason_code TEXT,
        reason_message TEXT,
        reviewer TEXT,
        stack_digest TEXT NOT NULL,
        slice_count INTEGER NOT NULL,
        objects TEXT NOT NULL,                 -- JSON: [[kind, path within the folder], ...]
        has_objects INTEGER NOT NULL DEFAULT 1,
        PRIMARY KEY (series_id, number)
    );

    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        series_id INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
        revision INTEGER NOT NULL,
        destination TEXT NOT NULL,
        kind TEXT NOT NULL,
        path TEXT NOT NULL,
        state TEXT NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        queued_at REAL NOT NULL,
        due_at REAL NOT NULL,
        error TEXT,
        sop_instance_uid TEXT,                 -- these two match a storage commitment report
        transaction_uid TEXT
    );
    CREATE INDEX deliveries_by_series ON deliveries (series_id, revision);
    CREATE INDEX deliveries_by_state ON deliveries (state, destination, due_at);

    -- Those that the node last started with.
    CREATE TABLE destinations (name TEXT PRIMARY KEY);

    CREATE TABLE audit (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        actor TEXT NOT NULL,
        action TEXT NOT NULL,
        series_id INTEGER,
        detail TEXT NOT NULL
    );
    CREATE INDEX audit_by_series ON audit (series_id);
    CREATE INDEX audit_by_time ON audit (at)
    """,
)
