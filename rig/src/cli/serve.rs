//! The rig's own services, as `docker-compose.yml` starts them.

use anyhow::{Context, Result};
use clap::Subcommand;
use localdb_rig::gateway::{Gateway, Route, deny_every_name};
use localdb_rig::{alarms, historian};
use tokio::net::{TcpListener, UdpSocket};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Subcommand)]
pub enum Server {
    Gateway {
        #[arg(long)]
        control_port: u16,
        routes: Vec<Route>,
    },
    Historian {
        #[arg(long)]
        port: u16,
        #[arg(long)]
        control_port: u16,
    },
    Alarms {
        nodes: Vec<String>,
    },
}

impl Server {
    pub async fn run(self) -> Result<()> {
        // Process 1 of a container ignores any signal that it does not handle.
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = self.serve() => outcome,
            _ = terminate.recv() => Ok(()),
        }
    }

    async fn serve(self) -> Result<()> {
        match self {
            Self::Gateway { control_port, routes } => {
                tokio::spawn(deny_every_name(
                    UdpSocket::bind("127.0.0.1:53").await.context("listening for DNS")?,
                ));
                let mut gateway = Gateway::default();
                for Route { port, from, to, target_port } in routes {
                    gateway.forward(listen(port).await?, from, to, format!("{to}:{target_port}"));
                }
                gateway.serve_control(listen(control_port).await?).await?;
            }
            Self::Historian { port, control_port } => {
                historian::serve(listen(port).await?, listen(control_port).await?).await?;
            }
            Self::Alarms { nodes } => alarms::feed(&nodes).await,
        }
        Ok(())
    }
}

async fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind(("0.0.0.0", port)).await.with_context(|| format!("listening on port {port}"))
}
