#!/bin/sh
# Packs the programs in BIN, the images, the packaging and the docs into one archive in OUT. `make dist` runs it.
#
#   scripts/dist.sh BIN OUT
set -eu
cd "$(dirname "$0")/.."
bin=$1
out=$2

name=localdb-$("$bin/localdb-node" --version | cut -d ' ' -f 2)-linux-$(uname -m)
mkdir -p "$out"
stage=$(mktemp -d "$out/dist.XXXXXX")
trap 'rm -rf "$stage"' EXIT
trap 'exit 1' HUP INT TERM
root=$stage/$name

install -D -t "$root/bin" "$bin/localdb-node" "$bin/localdb-gate" "$bin/localdb-rig"
# At the paths that they have here, so that the links in the docs hold.
cp -R --parents CHANGELOG.md docs packaging proto docker docker-compose.yml scripts/setup.sh \
    engine/src/storage/format.sql "$root"
grep -ro --include='*.md' '](\.\./[^)#]*' "$root/docs" | sed 's|[^/]*:](||' | while read -r linked; do
    [ -e "$linked" ] || { echo "the docs link to ${linked#"$root"/}, which the archive lacks" >&2 && exit 1; }
done

images=$("$root/bin/localdb-rig" images)
# shellcheck disable=SC2086 # one tag a word
docker save $images > "$root/images.tar"

glibc=$(objdump -p "$root"/bin/* | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -n 1)
node_image=$(echo "$images" | grep '^localdb-node:')
commit=$(git describe --always --dirty 2> /dev/null || echo unknown)
sed -e "s/@NAME@/$name/" -e "s/@COMMIT@/$commit/" -e "s/@PROFILE@/$(basename "$bin")/" \
    -e "s/@GLIBC@/${glibc:?objdump found no glibc version}/" -e "s/@NODE_IMAGE@/$node_image/" \
    packaging/README.md.in > "$root/README.md"
rm "$root/packaging/README.md.in"

sums=$(cd "$root" && find . -type f -printf '%P\0' | LC_ALL=C sort -z | xargs -0 sha256sum)
echo "$sums" > "$root/SHA256SUMS"

archive=$name.tar.gz
tar -C "$stage" --sort=name --owner=0 --group=0 --mode=u+rw,go=rX -czf "$stage/$archive" "$name"
(cd "$stage" && sha256sum "$archive" > "$archive.sha256")
mv "$stage/$archive" "$stage/$archive.sha256" "$out"
echo "$out/$archive needs glibc $glibc or later"
