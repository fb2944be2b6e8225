//! Whether the node could listen where it is told to.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tokio::net::TcpSocket;

use super::{Finding, Verdict};
use crate::config::Config;
use crate::engine::offline;

/// The state of a listening socket in `/proc/net/tcp`.
const LISTEN: &str = "0A";

pub fn check(config: &Config) -> Finding {
    let sync = config.local_db.sync_listen().map(|address| ("sync_listen_port", address));
    let wanted = std::iter::once(("http.listen", config.http.listen)).chain(sync);
    let (mut gravest, mut details) = (Verdict::Go, Vec::new());
    for (setting, address) in wanted {
        let (verdict, state) = match try_bind(address) {
            Ok(()) => (Verdict::Go, "is free".into()),
            Err(error) if error.kind() != ErrorKind::AddrInUse => {
                (Verdict::NoGo, format!("cannot be used: {error}"))
            }
            Err(_) if ports_of_running_node(config).contains(&address.port()) => {
                (Verdict::Go, "is held by this node".into())
            }
            Err(_) => {
                (Verdict::NoGo, "is held by another program, or by a node that this user cannot see".into())
            }
        };
        gravest = gravest.max(verdict);
        details.push(format!("{address} ({setting}) {state}"));
    }
    (gravest, details.join("; "))
}

/// It does not listen, so it takes no call and keeps no starting node from the port.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}

/// The node is the process that has the database's lock file open. Asking it over HTTP would not do: the
/// proposed configuration may change its name, address or token.
fn ports_of_running_node(config: &Config) -> BTreeSet<u16> {
    let lock = offline::with_suffix(&offline::resolve(&config.local_db.path), ".lock");
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let Some(lock_identity) = identity(&lock) else { return BTreeSet::new() };
    let is_lock = |(descriptor, target): &(PathBuf, PathBuf)| {
        target.file_name() == lock.file_name() && identity(descriptor) == Some(lock_identity)
    };
    let holders = entries(Path::new("/proc"))
        .map(|process| open_files(&process))
        .filter(|files| files.iter().any(is_lock));
    let held: BTreeSet<_> = holders.flatten().map(|(_, target)| target).collect();
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    let listeners = tables.iter().flat_map(|table| table.lines()).filter_map(listener);
    listeners.filter(|(_, socket)| held.contains(socket)).map(|(port, _)| port).collect()
}

/// Each descriptor of a process, with what it links to.
fn open_files(process: &Path) -> Vec<(PathBuf, PathBuf)> {
    entries(&process.join("fd"))
        .filter_map(|descriptor| fs::read_link(&descriptor).ok().map(|target| (descriptor, target)))
        .collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A listening socket's port, and what a descriptor of it links to.
fn listener(row: &str) -> Option<(u16, PathBuf)> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
    Some((port, format!("socket:[{inode}]").into()))
}
