//! Errors, divided by whom they speak against: the node, or the rig and its machine.

use std::time::Duration;

use crate::Service;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no Docker engine answers ({0}). Install one (on Debian or Ubuntu: apt-get install docker.io), start \
         it, and let this user reach its socket; or set DOCKER_HOST"
    )]
    NoEngine(String),
    #[error("{fault} had no effect: {observed}")]
    NoEffect { fault: String, observed: String },
    #[error("gave up after {waited:.0?} waiting until {what}; last seen: {last}")]
    Timeout { what: String, waited: Duration, last: String },
    #[error("{node} exited with code {code} instead of starting; its log ends:\n{log}")]
    NodeExited { node: Service, code: i64, log: String },
    /// The build cannot be run at all.
    #[error("{0}")]
    Unrunnable(String),
    /// No answer, or an answer outside the node's contract.
    #[error("{node}: {problem}")]
    Node { node: Service, problem: String },
    /// The rig's own trouble: the engine, images, files.
    #[error("{0:#}")]
    Rig(anyhow::Error),
}

impl Error {
    /// True if the error says nothing about the node.
    pub fn is_inconclusive(&self) -> bool {
        matches!(self, Self::NoEngine(_) | Self::NoEffect { .. } | Self::Rig(_))
    }

    /// For a wait on a fault: if it runs out, the fault did not bite.
    pub(crate) fn into_no_effect(self, fault: impl Into<String>) -> Self {
        match self {
            Self::Timeout { last, .. } => Self::NoEffect { fault: fault.into(), observed: last },
            other => other,
        }
    }

    /// For a wait on one of the rig's own services, which the node is not to blame for.
    pub(crate) fn into_rig_trouble(self) -> Self {
        if self.is_inconclusive() { self } else { Self::Rig(anyhow::anyhow!("{self}")) }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Rig)
    }
}

/// Fails with [`Error::NoEffect`] unless the fault `took` effect.
pub(crate) fn confirm(took: bool, fault: impl Into<String>, observed: impl Into<String>) -> Result<()> {
    if took { Ok(()) } else { Err(Error::NoEffect { fault: fault.into(), observed: observed.into() }) }
}

/// As much of a log as belongs in an error.
pub(crate) fn last_lines(log: &str) -> &str {
    let log = log.trim_end();
    log.rmatch_indices('\n').nth(14).map_or(log, |(at, _)| &log[at + 1..])
}
