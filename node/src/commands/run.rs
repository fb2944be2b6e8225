//! `run`: the node as a process.

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::running::Node;

pub async fn run(config: Config) -> anyhow::Result<()> {
    // With a handler in place, a file size limit fails the write instead of ending the process.
    let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });

    let mut node = tokio::select! {
        node = Node::start(config) => node?,
        () = &mut stop => return Ok(()),
    };
    let outcome = loop {
        tokio::select! {
            _ = hangup.recv() => node.reload_keys(),
            () = &mut stop => break Ok(()),
            failure = node.failure() => break Err(failure),
        }
    };
    node.shutdown().await;
    outcome
}
