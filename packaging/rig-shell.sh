# shellcheck shell=bash
# Source this in bash to follow a runbook on the rig: it points the runbooks' commands at a node's container.
# docs/runbooks/README.md describes them.

# on NODE
on() {
    # After a mistyped name, commands must not go on acting on the node before.
    unset rig_node
    docker container inspect "localdb-rig-$1" > /dev/null && rig_node=localdb-rig-$1
}

systemctl() {
    case "$*" in
        'start localdb-node' | 'stop localdb-node' | 'restart localdb-node')
            docker "$1" "${rig_node:?say which node: on site-a-1}" > /dev/null ;;
        *) echo 'on the rig, systemctl can only start, stop or restart localdb-node' >&2 && return 1 ;;
    esac
}

journalctl() {
    docker logs --tail 50 "${rig_node:?say which node: on site-a-1}" 2>&1
}

localdb-node() {
    local options=(--interactive --workdir /data --env LOCALDB_CONFIG=/etc/localdb/node.yaml) facts
    facts=$(docker inspect --format '{{.State.Running}} {{.Image}} {{.HostConfig.NetworkMode}}' \
        "${rig_node:?say which node: on site-a-1}") || return
    local running image network stand_in path code
    read -r running image network <<< "$facts"
    if [ "$running" = true ]; then
        docker exec "${options[@]}" "$rig_node" localdb-node "$@"
        return
    fi
    # A stopped container runs nothing, so another gets its data, its program and its settings.
    stand_in=$(docker create "${options[@]}" --volumes-from "$rig_node" --network "$network" \
        --label localdb.rig=localdb-rig \
        --entrypoint localdb-node "$image" "$@") || return
    for path in /bin/localdb-node /etc/localdb /run/secrets; do
        docker cp "$rig_node:$path" - | docker cp - "$stand_in:${path%/*}"
    done
    docker start --attach --interactive "$stand_in"
    code=$?
    docker rm "$stand_in" > /dev/null
    return $code
}

# in_data COMMAND: runs a line of shell in the node's data folder, since the node's own image has no shell.
in_data() {
    : "${rig_node:?say which node: on site-a-1}"
    docker exec --workdir "/volumes/${rig_node#localdb-rig-}" localdb-rig-curl sh -c "$*"
}

# put FILE PATH
put() {
    docker cp "$1" "${rig_node:?say which node: on site-a-1}:$2"
}

# get PATH FILE
get() {
    docker cp "${rig_node:?say which node: on site-a-1}:$1" "$2"
}
