#!/bin/sh
# Creates the rig's central database. It is small and does not sync: it is not what the checks judge.
set -eu
initdb --no-sync --no-locale --encoding=UTF8 --wal-segsize=1 --auth-local=trust
cat >> "$PGDATA/postgresql.conf" <<SETTINGS
listen_addresses = '*'
unix_socket_directories = '/tmp'
password_encryption = md5
shared_buffers = 16MB
max_connections = 50
fsync = off
full_page_writes = off
autovacuum = off
jit = off
SETTINGS
echo 'host all all all md5' >> "$PGDATA/pg_hba.conf"

export PGHOST=/tmp
pg_ctl --wait start
psql --set ON_ERROR_STOP=1 \
    --command "CREATE ROLE localdb LOGIN PASSWORD 'rig-central-password-5be1c07a'" \
    --command 'CREATE DATABASE central OWNER localdb'
psql --set ON_ERROR_STOP=1 --username localdb --dbname central --file /central/schema.sql
pg_ctl --wait stop
