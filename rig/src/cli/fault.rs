//! Breaking the standing rig by hand.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use localdb_rig::{Behaviour, Link, Node, Rig, Service};

#[derive(Subcommand)]
pub enum Fault {
    /// Stop services with SIGTERM
    Stop(Services),
    /// Stop services with SIGKILL
    Kill(Services),
    /// Freeze services
    Pause(Services),
    /// Stop services together, and start them again
    Restart(Services),
    /// Restart a node with an empty data folder
    Wipe {
        /// A node, such as site-a-1
        node: Service,
    },
    /// Restart a node on a copy of another node's data folder
    Clone {
        /// The node whose data is replaced, such as site-a-2
        node: Service,
        /// The node whose data is copied
        original: Service,
    },
    /// Reset the connections of a link, open and new
    Reset(Ends),
    /// Let nothing pass on a link, and leave its connections open
    BlackHole(Ends),
    /// Let nothing pass from FROM to TO
    OneWay(Ends),
    /// Delay each direction of a link
    Delay {
        #[command(flatten)]
        ends: Ends,
        /// Such as 50ms
        #[arg(value_parser = humantime::parse_duration)]
        delay: Duration,
    },
    /// Limit the speed of each connection of a link
    RateLimit {
        #[command(flatten)]
        ends: Ends,
        /// Such as 65536
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        bytes_per_second: u64,
    },
    /// Reset each connection of a link once it has carried this much
    CutAfter {
        #[command(flatten)]
        ends: Ends,
        /// Such as 131072
        bytes: u64,
    },
    /// Set a node's wall clock wrong; the first time, this restarts it
    Skew {
        /// A node, such as site-a-1
        node: Service,
        /// Such as 2h, 30d or -10m
        #[arg(allow_hyphen_values = true, value_parser = parse_offset_seconds)]
        offset: i64,
    },
    /// Fill a node's disk
    FillDisk {
        /// A node, such as site-a-1
        node: Service,
        /// Leave this much free
        #[arg(long, value_name = "BYTES", default_value_t = 0)]
        leave: u64,
    },
    /// Make every commit of a node fail
    IoError {
        /// A node, such as site-a-1
        node: Service,
    },
    /// Make the historian misbehave
    #[command(subcommand)]
    Historian(Misbehaviour),
}

#[derive(Args)]
pub struct Services {
    /// Such as site-a-1, sql or historian; `localdb-rig status` lists them
    #[arg(required = true)]
    services: Vec<Service>,
}

#[derive(Args)]
pub struct Ends {
    /// A node, such as site-a-1
    from: Service,
    /// Its peer, sql or historian
    to: Service,
}

#[derive(Subcommand)]
pub enum Misbehaviour {
    /// Drop every connection
    Down,
    /// Store at once, and answer late
    Slow {
        /// Such as 10s
        #[arg(value_parser = humantime::parse_duration)]
        delay: Duration,
    },
    /// Refuse the nodes' key
    RefuseKey,
    /// Reject for good the events that contain this text
    Reject {
        /// Any part of an event's JSON, such as Raise
        #[arg(value_name = "TEXT")]
        containing: String,
    },
    /// Ask for a retry of the events that contain this text
    Retry {
        /// Any part of an event's JSON, such as Raise
        #[arg(value_name = "TEXT")]
        containing: String,
    },
    /// Fail every call
    Fail {
        /// The answer to a call over HTTP
        #[arg(long, default_value_t = 503, value_parser = clap::value_parser!(u16).range(300..600))]
        http_status: u16,
        /// The answer to a call over gRPC; 14 is UNAVAILABLE
        #[arg(long, default_value_t = 14, value_parser = clap::value_parser!(i32).range(1..=16))]
        grpc_code: i32,
    },
    /// Give one outcome too few
    AnswerShort,
    /// Store, and hang up instead of answering
    HangUp,
    /// Take this many more events, and then hang
    HangAfter {
        /// Such as 100
        events: usize,
    },
}

impl Fault {
    pub async fn inject(self, rig: &Rig) -> Result<()> {
        let link = |ends: Ends| -> Link { rig.link(ends.from, ends.to) };
        let node = |service: Service| -> Result<Node> {
            anyhow::ensure!(service.is_node(), "{service} is not a node");
            Ok(rig.node(service))
        };
        match self {
            Self::Stop(which) => rig.stop(which.services).await?,
            Self::Kill(which) => rig.kill(which.services).await?,
            Self::Pause(which) => rig.pause(which.services).await?,
            Self::Restart(which) => rig.restart(which.services).await?,
            Self::Wipe { node: service } => {
                let node = node(service)?;
                restart_around(&node, node.wipe()).await?;
            }
            Self::Clone { node: service, original } => {
                let (node, original) = (node(service)?, node(original)?);
                restart_around(&node, node.clone_of(original.service())).await?;
            }
            Self::Reset(ends) => link(ends).reset().await?,
            Self::BlackHole(ends) => link(ends).black_hole().await?,
            Self::OneWay(ends) => link(ends).one_way().await?,
            Self::Delay { ends, delay } => link(ends).delay(delay).await?,
            Self::RateLimit { ends, bytes_per_second } => link(ends).rate_limit(bytes_per_second).await?,
            Self::CutAfter { ends, bytes } => link(ends).cut_after(bytes).await?,
            Self::Skew { node: service, offset } => node(service)?.skew_clock(offset).await?,
            Self::FillDisk { node: service, leave } => node(service)?.fill_disk(leave).await?,
            Self::IoError { node: service } => node(service)?.break_io().await?,
            Self::Historian(misbehaviour) => rig.historian().behave(misbehaviour.into()).await?,
        }
        Ok(())
    }
}

fn parse_offset_seconds(text: &str) -> Result<i64> {
    let seconds = i64::try_from(humantime::parse_duration(text.trim_start_matches(['+', '-']))?.as_secs())?;
    Ok(if text.starts_with('-') { -seconds } else { seconds })
}

async fn restart_around(node: &Node, work: impl Future<Output = localdb_rig::Result<()>>) -> Result<()> {
    node.stop().await?;
    work.await?;
    Ok(node.start().await?)
}

impl From<Misbehaviour> for Behaviour {
    fn from(misbehaviour: Misbehaviour) -> Self {
        match misbehaviour {
            Misbehaviour::Down => Self::Down,
            Misbehaviour::Slow { delay } => Self::Slow(delay),
            Misbehaviour::RefuseKey => Self::RefuseKey,
            Misbehaviour::Reject { containing } => Self::Reject { containing },
            Misbehaviour::Retry { containing } => Self::Retry { containing },
            Misbehaviour::Fail { http_status, grpc_code } => Self::Fail { http_status, grpc_code },
            Misbehaviour::AnswerShort => Self::AnswerShort,
            Misbehaviour::HangUp => Self::AcceptThenHangUp,
            Misbehaviour::HangAfter { events } => Self::AcceptThenHang { events },
        }
    }
}
