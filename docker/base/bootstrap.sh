#!/bin/sh
# Writes the base image's file system to standard output as a tar archive, from Debian's packages alone.
# The Dockerfile beside this script makes the same image where a registry answers.
set -eu
packages=$(paste -s -d , "$(dirname "$0")/packages")
exec mmdebstrap --variant=essential --include="$packages" \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/lib/*/libLLVM*' \
    --dpkgopt='path-exclude=/usr/lib/*/libz3*' \
    bookworm -
