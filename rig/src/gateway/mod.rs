//! The gateway: a TCP proxy that carries every link of the rig, and impairs them on request.
//!
//! It works on byte streams, not packets. A silenced direction holds its bytes back, as TCP would while it
//! retransmitted them, and delivers them on healing. Unlike in a real partition, connecting still succeeds.

mod dns;
mod link;
mod relay;
mod server;
#[cfg(test)]
mod tests;
mod wire;

use std::str::FromStr;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

pub use self::dns::deny_every_name;
pub use self::link::Link;
pub use self::server::Gateway;
use crate::Service;

/// `PORT:FROM:TO:TARGET_PORT`: connections to this port of the gateway come from one service and go to another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Route {
    pub port: u16,
    /// `None` for the host, whose routes no fault touches.
    pub from: Option<Service>,
    pub to: Service,
    pub target_port: u16,
}

impl FromStr for Route {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parts: Option<[&str; 4]> = text.split(':').collect::<Vec<_>>().try_into().ok();
        let [port, from, to, target_port] = parts.context("a route is PORT:FROM:TO:TARGET_PORT")?;
        let from = if from == "host" { None } else { Some(from.parse()?) };
        Ok(Self { port: port.parse()?, from, to: to.parse()?, target_port: target_port.parse()? })
    }
}

/// What is wrong with a link. The default is a sound one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Impairment {
    /// Every connection is reset, open or new.
    pub reset: bool,
    /// Nothing that these ends send arrives, not even a close.
    pub silence: Vec<Service>,
    /// Added to each direction.
    pub delay: Duration,
    /// For each direction of each connection.
    pub bytes_per_second: Option<u64>,
    /// A connection is reset once it has carried this many bytes under this impairment.
    pub cut_after_bytes: Option<u64>,
}

impl std::fmt::Display for Impairment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts = Vec::from_iter(self.reset.then(|| "reset".to_owned()));
        parts.extend(self.silence.iter().map(|sender| format!("silence from {sender}")));
        parts.extend((!self.delay.is_zero()).then(|| format!("delay {:?}", self.delay)));
        parts.extend(self.bytes_per_second.map(|rate| format!("at most {rate} bytes/s")));
        parts.extend(self.cut_after_bytes.map(|bytes| format!("cut after {bytes} bytes")));
        formatter.write_str(&if parts.is_empty() { "sound".to_owned() } else { parts.join(", ") })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkStats {
    pub connections: u64,
    pub open: u64,
    /// Passed on, in either direction.
    pub bytes: u64,
    /// How often traffic has met the present impairment.
    pub bites: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LinkState {
    pub ends: [Service; 2],
    pub impairment: Impairment,
    pub stats: LinkStats,
}
