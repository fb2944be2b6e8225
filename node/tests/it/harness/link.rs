//! A TCP link that can go silent, as a dead switch makes one.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::unused_address;

pub struct Link {
    pub address: SocketAddr,
    silent: watch::Sender<bool>,
    /// The bytes that a new connection may carry from the caller, and to it.
    allowance: Arc<Mutex<[u64; 2]>>,
    cuts: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn to(target: SocketAddr) -> Self {
        let address = unused_address();
        let listener = TcpListener::bind(address).await.unwrap();
        let (silent, watcher) = watch::channel(false);
        let (allowance, cuts) = (Arc::new(Mutex::new([u64::MAX; 2])), watch::Sender::new(()));
        let (allowed, cutter) = (allowance.clone(), cuts.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                connections.spawn(forward(
                    near,
                    target,
                    watcher.clone(),
                    *allowed.lock(),
                    cutter.subscribe(),
                ));
            }
        });
        Self { address, silent, allowance, cuts, _task: AbortOnDropHandle::new(task) }
    }

    /// Connections stay open and carry nothing more, even after [`Link::heal`].
    pub fn black_hole(&self) {
        self.silent.send_replace(true);
    }

    /// Ends the open connections. Each new one ends once the caller has sent this much.
    pub fn end_connections_after(&self, bytes: u64) {
        self.allowance.lock()[0] = bytes;
        self.cuts.send_replace(());
    }

    /// Each new connection ends once the caller has been sent this much.
    pub fn end_replies_after(&self, bytes: u64) {
        self.allowance.lock()[1] = bytes;
    }

    pub fn heal(&self) {
        self.silent.send_replace(false);
    }
}

async fn forward(
    mut near: TcpStream,
    target: SocketAddr,
    mut silent: watch::Receiver<bool>,
    [outward, inward]: [u64; 2],
    mut cut: watch::Receiver<()>,
) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    let ((from_near, mut to_near), (from_far, mut to_far)) = (near.split(), far.split());
    let (mut from_near, mut from_far) = (from_near.take(outward), from_far.take(inward));
    tokio::select! {
        biased;
        _ = silent.wait_for(|silent| *silent) => {}
        _ = cut.changed() => return,
        _ = tokio::io::copy(&mut from_near, &mut to_far) => return,
        _ = tokio::io::copy(&mut from_far, &mut to_near) => return,
    }
    std::future::pending().await
}
