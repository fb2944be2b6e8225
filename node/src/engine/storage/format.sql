-- Format 1. A change here needs a new FORMAT_VERSION and a migration.

-- format; folded (the oplog position up to which localdb_records is current); witness_epoch, witness_hlc.
CREATE TABLE localdb_meta (name TEXT NOT NULL PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE localdb_tables (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

-- The whole of `seen` is this column joined with the oplog entries that are not folded yet.
CREATE TABLE localdb_epochs (epoch INTEGER PRIMARY KEY, seen INTEGER NOT NULL, floor INTEGER NOT NULL);

-- Local writes in commit order. A row packs the keys at the positions `first` to `last`.
-- The newest row is never deleted, so positions are dense and never reused.
CREATE TABLE localdb_oplog (
    first INTEGER PRIMARY KEY, last INTEGER NOT NULL, hlc INTEGER NOT NULL, epoch INTEGER NOT NULL,
    table_id INTEGER NOT NULL, keys BLOB NOT NULL
);

-- The last write of each row. A block packs the records whose keys lie below its bound, and not below an earlier one.
CREATE TABLE localdb_records (
    table_id INTEGER NOT NULL, below BLOB NOT NULL, records BLOB NOT NULL,
    PRIMARY KEY (table_id, below)
);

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
-- JSON's hexadecimal numbers are SQL's only way from bytes to an integer.
CREATE VIEW localdb_versions AS
WITH RECURSIVE
blob (table_id, position, hlc, epoch, tail, bytes) AS (
    SELECT table_id, 0, NULL, NULL, 24, records FROM localdb_records
    UNION ALL
    SELECT table_id, first, hlc, epoch, 0, keys FROM localdb_oplog
    WHERE first > (SELECT value FROM localdb_meta WHERE name = 'folded')
),
item (table_id, position, hlc, epoch, tail, head, rest) AS (
    SELECT table_id, position, hlc, epoch, tail, json_extract('0x' || hex(substr(bytes, 1, 4)), '$'), substr(bytes, 5)
    FROM blob
    UNION ALL
    SELECT table_id, position + (position > 0), hlc, epoch, tail,
        json_extract('0x' || hex(substr(rest, head / 2 + tail + 1, 4)), '$'), substr(rest, head / 2 + tail + 5)
    FROM item WHERE length(rest) > head / 2 + tail
),
version AS (
    SELECT table_id, position, substr(rest, 1, head / 2) AS key, head % 2 AS deleted,
        coalesce(hlc, json_extract('0x' || hex(substr(rest, head / 2 + 1, 8)), '$')) AS hlc,
        coalesce(epoch, json_extract('0x' || hex(substr(rest, head / 2 + 9, 8)), '$')) AS epoch
    -- The OFFSET keeps `rest` out of the sort below.
    FROM item LIMIT -1 OFFSET 0
)
SELECT name AS table_name, key, hlc, epoch, deleted
FROM (SELECT table_id, key, hlc, epoch, deleted, max(position) FROM version GROUP BY table_id, key)
JOIN localdb_tables ON id = table_id;
