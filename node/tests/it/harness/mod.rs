//! What the tests are written in: machines, pairs, central SQL and links that can be cut.

mod alarms;
mod historian;
mod link;
mod machine;
mod pair;
mod postgres;
mod process;

use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use localdb_node::deployment::{Artifact, Deployment};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub use self::alarms::{Sink, event, event_json};
pub use self::historian::Historian;
pub use self::link::Link;
pub use self::machine::{CLUSTER, Machine};
pub use self::pair::{KEY, Pair, converged};
pub use self::postgres::Postgres;
pub use self::process::Finished;

/// Long enough for a badly loaded machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// An address that no other test will use: the process id picks a loopback address, and a counter the port.
pub fn unused_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(21_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    (Ipv4Addr::new(127, high + 1, middle, low), NEXT_PORT.fetch_add(1, Ordering::Relaxed)).into()
}

/// A listener that answers no new connection, like a host that is powered off: its backlog is full.
pub async fn silent_address() -> (SocketAddr, impl Sized) {
    let (address, socket) = (unused_address(), tokio::net::TcpSocket::new_v4().unwrap());
    socket.bind(address).unwrap();
    (address, (socket.listen(0).unwrap(), tokio::net::TcpStream::connect(address).await.unwrap()))
}

/// Looks until `accept` likes what it sees. At the deadline the error is the last thing seen.
pub async fn within<T>(
    patience: Duration,
    look: impl Fn() -> T,
    accept: impl Fn(&T) -> bool,
) -> Result<T, T> {
    let deadline = Instant::now() + patience;
    loop {
        match look() {
            seen if accept(&seen) => return Ok(seen),
            seen if Instant::now() > deadline => return Err(seen),
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

pub async fn eventually<T: Debug>(look: impl Fn() -> T, accept: impl Fn(&T) -> bool) -> T {
    within(PATIENCE, look, accept).await.unwrap_or_else(|last| panic!("gave up waiting; last saw {last:#?}"))
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

pub fn artifact(bytes: &[u8]) -> Artifact {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Artifact::read_from(file.path()).unwrap()
}

pub fn deployment(generation: i64) -> Deployment {
    Deployment {
        generation,
        deployment_id: format!("release-{generation}"),
        revision_hash: "revision".into(),
    }
}
