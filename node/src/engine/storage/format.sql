-- Format 1. A change here needs a new FORMAT_VERSION and a migration.

-- format; folded (the oplog position up to which localdb_records is current); witness_epoch, witness_hlc.
CREATE TABLE localdb_meta (name TEXT NOT NULL PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE localdb_tables (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

-- The whole of `seen` is this column joined with the oplog entries that are not folded yet.
CREATE TABLE localdb_epochs (epoch INTEGER PRIMARY KEY, seen INTEGER NOT NULL, floor INTEGER NOT NULL);

-- Local writes in commit order. The newest entry is never deleted, so positions are dense and never reused.
-- There are no constraints, so that a writer's OR IGNORE or OR REPLACE has nothing to act on.
CREATE TABLE localdb_oplog (
    position INTEGER PRIMARY KEY, hlc INTEGER, epoch INTEGER, table_id INTEGER, key BLOB, deleted INTEGER
);

-- The last write of each row. A tombstone has deleted_at: microseconds on this node's wall clock.
CREATE TABLE localdb_records (
    table_id INTEGER NOT NULL, key BLOB NOT NULL, hlc INTEGER NOT NULL, epoch INTEGER NOT NULL, deleted_at INTEGER,
    PRIMARY KEY (table_id, key)
) WITHOUT ROWID;

-- The peer's changes that the table would not take. A NULL row is a delete.
CREATE TABLE localdb_parked (
    table_id INTEGER NOT NULL, key BLOB NOT NULL, columns BLOB NOT NULL, row BLOB,
    error TEXT NOT NULL, parked_at INTEGER NOT NULL,
    PRIMARY KEY (table_id, key)
);

-- Rows that a round removed with no tombstone. `through` is the running total of their bytes.
CREATE TABLE localdb_quarantine (
    id INTEGER PRIMARY KEY, table_name TEXT NOT NULL, removed_at INTEGER NOT NULL, through INTEGER NOT NULL,
    columns BLOB NOT NULL, row BLOB NOT NULL
);

-- For people and tools that read a copy of the file: the records, with the unfolded entries laid over them.
CREATE VIEW localdb_versions AS
SELECT name AS table_name, key, hlc, epoch, deleted
FROM (
    SELECT table_id, key, hlc, epoch, deleted, max(position)
    FROM (
        SELECT table_id, key, hlc, epoch, deleted_at IS NOT NULL AS deleted, 0 AS position FROM localdb_records
        UNION ALL
        SELECT table_id, key, hlc, epoch, deleted, position FROM localdb_oplog
        WHERE position > (SELECT value FROM localdb_meta WHERE name = 'folded')
    )
    GROUP BY table_id, key
)
JOIN localdb_tables ON id = table_id;
