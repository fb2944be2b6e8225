#!/bin/sh
# Installs what is missing on a machine that has Rust, make and Docker. Without the right to, says what to install.
#
#   scripts/setup.sh rig    for the rig and the gate: a C compiler, libclang, an engine, and a way to get the base image
#   scripts/setup.sh test   the same, and cargo-nextest and PostgreSQL's server programs
#   scripts/setup.sh bench  the same, without cargo-nextest
#   scripts/setup.sh alerts only promtool, for the tests of the alert rules
set -eu
cd "$(dirname "$0")/.."

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" > /dev/null
}

# install_packages WHY PACKAGE...
install_packages() {
    why=$1
    shift
    has apt-get || fail "$why. Install what Debian calls: $*"
    as_root=
    if [ "$(id -u)" != 0 ]; then
        { has sudo && sudo -n true 2> /dev/null; } || fail "$why. Run: sudo apt-get install $*"
        as_root=sudo
    fi
    echo "$why: installing $*" >&2
    # One unreachable source fails the update, though the packages may well be had from the others.
    $as_root apt-get update -qq || true
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" > /dev/null ||
        fail "$why, and installing failed. Run: sudo apt-get install $*"
}

has_libclang() {
    [ -n "${LIBCLANG_PATH-}" ] && return
    for library in /usr/lib/llvm-*/lib/libclang.so /usr/lib*/libclang.so; do
        [ -e "$library" ] && return
    done
    return 1
}

need_compiler() {
    has cargo || fail "cargo is missing. Install Rust with rustup"
    has cc || install_packages "SQLite needs a C compiler" gcc libc6-dev
    has_libclang || install_packages "The bindings of SQLite's pre-update hook are made with libclang" libclang-dev
}

need_engine() {
    has docker || fail "Docker is missing. Install it (on Debian or Ubuntu: sudo apt-get install docker.io)"
    problem=$(docker version 2>&1 > /dev/null) ||
        fail "no Docker engine answers. Start it and let this user reach its socket, or set DOCKER_HOST ($problem)"
}

need_base_image() {
    has mmdebstrap && return
    debian=$(sed -n 's/^FROM //p' docker/base/Dockerfile)
    [ -n "$(docker images --quiet localdb-base)$(docker images --quiet "$debian")" ] && return
    timeout 120 docker pull --quiet "$debian" > /dev/null 2>&1 && return
    install_packages "No image registry answers, so the base image has to come from packages" \
        mmdebstrap debian-archive-keyring
}

# Unpacked and not installed, because installing Debian's package would start a Prometheus server.
need_promtool() {
    if has promtool || [ -x target/tools/promtool ]; then return; fi
    has apt-get || fail "promtool is missing. It comes with Prometheus: put it on the PATH"
    echo "promtool is missing: unpacking it into target/tools" >&2
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    mkdir -p "$folder/lists/partial" target/tools
    set -- -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder" -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update || true
    # It has a package of its own from Debian 13 on.
    (cd "$folder" && { apt-get "$@" download promtool 2> /dev/null || apt-get "$@" download prometheus; }) ||
        fail "promtool could not be downloaded. It comes with Prometheus: put it on the PATH"
    dpkg-deb --extract "$folder"/prom*.deb "$folder/root"
    mv "$folder/root/usr/bin/promtool" target/tools/
}

need_nextest() {
    cargo nextest --version > /dev/null 2>&1 && return
    echo "cargo-nextest is missing: installing it" >&2
    cargo install --locked cargo-nextest || fail "cargo-nextest could not be installed. Install it and try again"
}

need_postgresql() {
    has initdb && return
    for initdb in /usr/lib/postgresql/*/bin/initdb; do
        [ -x "$initdb" ] && return
    done
    install_packages "The tests and benchmarks start PostgreSQL on loopback" postgresql
}

case "${1-}" in
    alerts) need_promtool; exit ;;
    rig | test | bench) ;;
    *) fail "usage: $0 alerts|rig|test|bench" ;;
esac
need_compiler
need_engine
need_base_image
[ "$1" = rig ] || need_postgresql
[ "$1" != test ] || need_nextest
