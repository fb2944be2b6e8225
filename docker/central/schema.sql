-- The table that central SQL needs for localdb-node. Running this file again changes nothing.
--
-- To publish:
--   INSERT INTO deployment (cluster_id, deployment_id, revision_hash, artifact)
--   VALUES (...) RETURNING generation;

BEGIN;
SET LOCAL client_min_messages = warning;
-- Every node's poll queues behind a change that waits for a lock, so fail rather than wait long.
SET LOCAL lock_timeout = '2s';

CREATE TABLE IF NOT EXISTS deployment (
    cluster_id    text        NOT NULL,
    generation    bigint      NOT NULL,
    deployment_id text        NOT NULL,
    revision_hash text        NOT NULL,
    artifact      bytea       NOT NULL,
    activated_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (cluster_id, generation)
);

CREATE OR REPLACE FUNCTION deployment_activate() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    -- One publisher per cluster at a time, so generations rise in commit order.
    PERFORM pg_advisory_xact_lock(hashtext('localdb_deployment'), hashtext(NEW.cluster_id));
    IF NEW.generation IS NULL THEN
        -- The time keeps generations rising after this database is restored from a backup.
        SELECT greatest(max(generation) + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
          INTO NEW.generation
          FROM deployment
         WHERE cluster_id = NEW.cluster_id;
    END IF;
    PERFORM pg_notify('localdb_deployment', NEW.cluster_id);
    RETURN NEW;
END
$$;

-- Each of these locks the table, so it is done only where it is missing.
DO $$
DECLARE
    target regclass := 'deployment';
BEGIN
    -- Nodes fetch an artifact in slices, and PostgreSQL can only seek in a value that it has not compressed.
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = target AND attname = 'artifact' AND attstorage = 'e') THEN
        ALTER TABLE deployment ALTER COLUMN artifact SET STORAGE EXTERNAL;
    END IF;
    -- Every poll reads these two.
    IF NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = target AND conname = 'deployment_short_ids') THEN
        ALTER TABLE deployment ADD CONSTRAINT deployment_short_ids
            CHECK (octet_length(deployment_id) <= 1024 AND octet_length(revision_hash) <= 1024) NOT VALID;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = 'deployment_activate') THEN
        CREATE TRIGGER deployment_activate BEFORE INSERT ON deployment
            FOR EACH ROW EXECUTE FUNCTION deployment_activate();
    END IF;
END
$$;

COMMIT;
