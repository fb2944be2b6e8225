//! The rig's handle on a link.

use std::time::Duration;

use anyhow::{Context, anyhow};

use super::{Impairment, LinkState, LinkStats};
use crate::error::confirm;
use crate::http::{CLIENT, control, control_json};
use crate::topology::TOPOLOGY;
use crate::wait::BITE_DEADLINE;
use crate::{EventKind, Result, Rig, Service, wait_until};

/// The connections between two services, whichever of them dialled. A new fault replaces the last.
#[derive(Clone)]
pub struct Link {
    pub(crate) rig: Rig,
    pub(crate) from: Service,
    pub(crate) to: Service,
}

impl Link {
    /// Resets the open connections, and each new one.
    pub async fn reset(&self) -> Result<()> {
        self.impair(Impairment { reset: true, ..Impairment::default() }).await
    }

    /// Connections stay open, and nothing passes.
    pub async fn black_hole(&self) -> Result<()> {
        self.impair(Impairment { silence: vec![self.from, self.to], ..Impairment::default() }).await
    }

    /// Nothing passes from the link's first end to its second.
    pub async fn one_way(&self) -> Result<()> {
        self.impair(Impairment { silence: vec![self.from], ..Impairment::default() }).await
    }

    pub async fn delay(&self, delay: Duration) -> Result<()> {
        self.impair(Impairment { delay, ..Impairment::default() }).await
    }

    pub async fn rate_limit(&self, bytes_per_second: u64) -> Result<()> {
        self.impair(Impairment { bytes_per_second: Some(bytes_per_second), ..Impairment::default() }).await
    }

    /// Resets every connection once it has carried this many more bytes.
    pub async fn cut_after(&self, bytes: u64) -> Result<()> {
        self.impair(Impairment { cut_after_bytes: Some(bytes), ..Impairment::default() }).await
    }

    pub async fn heal(&self) -> Result<()> {
        self.impair(Impairment::default()).await
    }

    /// Confirms that the gateway applies the impairment. [`Link::wait_until_bitten`] confirms that it mattered.
    pub async fn impair(&self, impairment: Impairment) -> Result<()> {
        let kind = if impairment == Impairment::default() { EventKind::Heal } else { EventKind::Fault };
        let action = format!("link: {impairment}");
        let work = async {
            let state: LinkState = control_json(CLIENT.put(self.url("")?).json(&impairment)).await?;
            confirm(state.impairment == impairment, &action, format!("the link is {}", state.impairment))
        };
        self.rig.record(kind, &action, &[self.from, self.to], work).await
    }

    pub async fn stats(&self) -> Result<LinkStats> {
        Ok(control_json::<LinkState>(CLIENT.get(self.url("")?)).await?.stats)
    }

    /// Waits until some traffic has met the present fault.
    pub async fn wait_until_bitten(&self) -> Result<LinkStats> {
        let bitten =
            wait_until("traffic meets the fault", BITE_DEADLINE, || self.stats(), |stats| stats.bites > 0);
        let fault = format!("the fault between {} and {}", self.from, self.to);
        bitten.await.map_err(|error| error.into_no_effect(fault))
    }

    /// Also resets the open connections, so that the capture includes handshakes.
    pub async fn start_capture(&self) -> Result<()> {
        let work = async { control(CLIENT.put(self.url("/capture")?)).await.map(drop) };
        self.rig.record(EventKind::Fault, "link: reset once and capture", &[self.from, self.to], work).await
    }

    /// Each direction of each connection, unbroken, one after another. More than 64 MiB is an error.
    pub async fn captured(&self) -> Result<Vec<u8>> {
        let response = control(CLIENT.get(self.url("/capture")?)).await?;
        let bytes = response.bytes().await.context("reading a capture")?;
        confirm(!bytes.is_empty(), "the capture", "the link carried nothing")?;
        Ok(bytes.into())
    }

    fn url(&self, rest: &str) -> Result<String> {
        let Self { from, to, .. } = *self;
        if !TOPOLOGY
            .routes()
            .any(|route| [(Some(from), to), (Some(to), from)].contains(&(route.from, route.to)))
        {
            let links = "links join site-a-1 with site-a-2, and each node with sql and historian";
            return Err(anyhow!("there is no link between {from} and {to}: {links}").into());
        }
        self.rig.url(Service::Gateway, &format!("/links/{from}/{to}{rest}"))
    }
}

impl Rig {
    pub async fn links(&self) -> Result<Vec<LinkState>> {
        control_json(CLIENT.get(self.url(Service::Gateway, "/links")?)).await
    }
}
