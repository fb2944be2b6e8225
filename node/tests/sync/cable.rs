//! A TCP relay between two nodes that a test can tamper with.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

/// It keeps its own port, so the node behind it can restart on another.
#[derive(Clone)]
pub struct Cable {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    swallowing: bool,
    cut_after_bytes: Option<usize>,
    trickling: bool,
    recorded: Option<Vec<u8>>,
}

impl Cable {
    pub async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cable = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let relay = cable.clone();
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(relay.clone().relay(caller));
            }
        });
        cable
    }

    pub fn lead_to(&self, target: SocketAddr) {
        self.state.lock().target = Some(target);
    }

    /// Drops every byte without closing anything.
    pub fn swallow(&self, swallowing: bool) {
        self.state.lock().swallowing = swallowing;
    }

    pub fn cut_every(&self, bytes: usize) {
        self.state.lock().cut_after_bytes = Some(bytes);
    }

    /// Passes 20 KB a second.
    pub fn trickle(&self) {
        self.state.lock().trickling = true;
    }

    pub fn record(&self) {
        self.state.lock().recorded = Some(Vec::new());
    }

    pub fn carried(&self, text: &str) -> bool {
        self.state
            .lock()
            .recorded
            .as_ref()
            .unwrap()
            .windows(text.len())
            .any(|window| window == text.as_bytes())
    }

    async fn relay(self, mut caller: TcpStream) -> Option<()> {
        let target = self.state.lock().target?;
        let mut callee = TcpStream::connect(target).await.ok()?;
        caller.set_nodelay(true).and(callee.set_nodelay(true)).ok()?;
        let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
        // Closing a socket with unread bytes would reset it, and lose what was last written to it.
        tokio::try_join!(self.pump(from_caller, to_callee), self.pump(from_callee, to_caller)).ok().map(drop)
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> std::io::Result<()> {
        let (mut buffer, mut total, mut lost_bytes) = (vec![0; 64 << 10], 0, false);
        loop {
            let read = from.read(&mut buffer).await?;
            total += read;
            {
                let mut state = self.state.lock();
                lost_bytes |= state.swallowing;
                state.recorded.iter_mut().for_each(|recorded| recorded.extend(&buffer[..read]));
                if state.cut_after_bytes.is_some_and(|limit| total > limit) {
                    return Err(std::io::ErrorKind::ConnectionReset.into());
                }
            }
            match (read, lost_bytes) {
                (0, true) => return Ok(()),
                (0, false) => return to.shutdown().await,
                (_, true) => {}
                (_, false) if self.state.lock().trickling => {
                    for piece in buffer[..read].chunks(1000) {
                        to.write_all(piece).await?;
                        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    }
                }
                (_, false) => to.write_all(&buffer[..read]).await?,
            }
        }
    }
}
