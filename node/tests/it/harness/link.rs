//! A TCP link that can go silent, as a dead switch makes one.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::unused_address;

pub struct Link {
    pub address: SocketAddr,
    silent: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub async fn to(target: SocketAddr) -> Self {
        let address = unused_address();
        let listener = TcpListener::bind(address).await.unwrap();
        let (silent, watcher) = watch::channel(false);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                connections.spawn(forward(near, target, watcher.clone()));
            }
        });
        Self { address, silent, _task: AbortOnDropHandle::new(task) }
    }

    /// Connections stay open and carry nothing more, even after [`Link::heal`].
    pub fn black_hole(&self) {
        self.silent.send_replace(true);
    }

    pub fn heal(&self) {
        self.silent.send_replace(false);
    }
}

async fn forward(mut near: TcpStream, target: SocketAddr, mut silent: watch::Receiver<bool>) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    tokio::select! {
        biased;
        _ = silent.wait_for(|silent| *silent) => {}
        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
    }
    std::future::pending().await
}
