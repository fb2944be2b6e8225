//! Starting, stopping, killing and pausing services. Each verb acts on all of them at once, and confirms it.
//!
//! Only stopping and killing take more than two in turns, to spare the engine's count of endpoints.

use futures::future::{join_all, try_join_all};

use crate::docker::Container;
use crate::error::{confirm, last_lines};
use crate::http::{CLIENT, control};
use crate::topology::TOPOLOGY;
use crate::wait::BITE_DEADLINE;
use crate::{Error, EventKind, HISTORIAN, PATIENCE, Result, Rig, RunState, SQL, Service, wait_until};

#[derive(Clone, Copy)]
enum Verb {
    Start,
    Stop,
    Kill,
    Pause,
    Unpause,
}

impl Rig {
    /// Starts services after those that they depend on, and waits until each answers.
    pub fn start(&self, services: impl IntoIterator<Item = Service>) -> impl Future<Output = Result<()>> {
        let mut waiting: Vec<_> = services.into_iter().collect();
        async move {
            while !waiting.is_empty() {
                let (blocked, free) = waiting.iter().partition(|&&service| {
                    TOPOLOGY.definition(service).depends_on.iter().any(|other| waiting.contains(other))
                });
                self.apply(Verb::Start, free).await?;
                waiting = blocked;
            }
            Ok(())
        }
    }

    /// SIGTERM, and SIGKILL after 20 s.
    pub fn stop(&self, services: impl IntoIterator<Item = Service>) -> impl Future<Output = Result<()>> {
        self.apply(Verb::Stop, services.into_iter().collect())
    }

    pub fn kill(&self, services: impl IntoIterator<Item = Service>) -> impl Future<Output = Result<()>> {
        self.apply(Verb::Kill, services.into_iter().collect())
    }

    pub fn pause(&self, services: impl IntoIterator<Item = Service>) -> impl Future<Output = Result<()>> {
        self.apply(Verb::Pause, services.into_iter().collect())
    }

    pub fn unpause(&self, services: impl IntoIterator<Item = Service>) -> impl Future<Output = Result<()>> {
        self.apply(Verb::Unpause, services.into_iter().collect())
    }

    /// All are stopped before any starts again.
    pub fn restart(&self, services: impl IntoIterator<Item = Service>) -> impl Future<Output = Result<()>> {
        let services: Vec<_> = services.into_iter().collect();
        async move {
            self.stop(services.clone()).await?;
            self.start(services).await
        }
    }

    /// Undoes every fault that can be undone, and starts whatever the rig stopped. A node that ended by itself is an error.
    pub async fn heal(&self) -> Result<()> {
        let (nodes, others): (Vec<_>, Vec<_>) = self.services().partition(|service| service.is_node());
        self.start(others).await?;
        let links = async { control(CLIENT.delete(self.url(Service::Gateway, "/links")?)).await };
        self.record(EventKind::Heal, "heal every link", &[], links).await?;
        if self.has(HISTORIAN) {
            self.historian().heal().await?;
        }
        self.unpause(nodes.clone()).await?;
        try_join_all(self.nodes().iter().map(|node| node.heal_machine())).await?;
        self.start(nodes).await
    }

    /// The curl sidecar, started if need be.
    pub(crate) async fn sidecar(&self) -> Result<Container> {
        self.transition(Verb::Start, Service::Curl).await?;
        Ok(self.container(Service::Curl))
    }

    async fn apply(&self, verb: Verb, services: Vec<Service>) -> Result<()> {
        let (kind, action) = match verb {
            Verb::Start => (EventKind::Heal, "start"),
            Verb::Stop => (EventKind::Fault, "stop"),
            Verb::Kill => (EventKind::Fault, "kill"),
            Verb::Pause => (EventKind::Fault, "pause"),
            Verb::Unpause => (EventKind::Heal, "unpause"),
        };
        let work = async {
            let transitions = join_all(services.iter().map(|&service| self.transition(verb, service))).await;
            transitions.into_iter().collect::<Result<()>>()?;
            if matches!(verb, Verb::Start) {
                try_join_all(services.iter().map(|&service| self.wait_until_ready(service))).await?;
            }
            Ok(())
        };
        self.record(kind, action, &services, work).await
    }

    async fn transition(&self, verb: Verb, service: Service) -> Result<()> {
        self.require(service)?;
        let _turn = self.turn(service).await;
        let container = self.container(service);
        match (verb, container.state().await?) {
            (_, RunState::Exited(code)) if self.state().left_running.contains(&service) => {
                let log = self.logs(service).await?;
                let problem =
                    format!("it ended by itself, with code {code}; its log ends:\n{}", last_lines(&log));
                return Err(Error::Node { node: service, problem });
            }
            (Verb::Start | Verb::Unpause, RunState::Paused) => container.unpause().await?,
            (Verb::Start, RunState::Running) | (Verb::Unpause, _) => {}
            (Verb::Start, state) => {
                self.state().halted.remove(&service);
                match state {
                    RunState::NotCreated => self.launch(service).await?,
                    _ => self.lease().start(&container).await?,
                }
                if service.is_node() {
                    self.state().left_running.insert(service);
                }
                if service == Service::Gateway {
                    self.find_host_ports().await?;
                }
            }
            (Verb::Pause, state) => {
                if state == RunState::Running {
                    container.pause().await?;
                }
                let state = container.state().await?;
                confirm(state == RunState::Paused, format!("pausing {service}"), format!("it is {state}"))?;
            }
            (Verb::Stop | Verb::Kill, state) => {
                let _leaving = self.lease().endpoints.leaving().await;
                self.state().left_running.remove(&service);
                match (verb, state) {
                    (_, RunState::NotCreated | RunState::Exited(_)) => {}
                    (Verb::Kill, _) => container.signal("SIGKILL").await?,
                    _ => container.stop().await?,
                }
                wait_until(
                    "it has exited",
                    BITE_DEADLINE,
                    || self.run_state(service),
                    |state| !state.is_alive(),
                )
                .await
                .map_err(|error| error.into_no_effect(format!("stopping {service}")))?;
                self.state().halted.insert(service);
            }
        }
        Ok(())
    }

    async fn wait_until_ready(&self, service: Service) -> Result<()> {
        let exit_code = || async {
            let Err(not_ready) = self.probe(service).await else { return Ok(None) };
            match self.run_state(service).await? {
                RunState::Exited(code) => Ok(Some(code)),
                _ if service.is_node() => Err(Error::Node { node: service, problem: not_ready.to_string() }),
                _ => Err(not_ready),
            }
        };
        let outcome = match wait_until(&format!("{service} answers"), PATIENCE, exit_code, |_| true).await {
            Ok(None) => self.node(service).confirm_skew().await,
            Ok(Some(code)) => {
                self.state().left_running.remove(&service);
                Err(Error::NodeExited {
                    node: service,
                    code,
                    log: last_lines(&self.logs(service).await?).into(),
                })
            }
            Err(error) => Err(error),
        };
        if service.is_node() { outcome } else { outcome.map_err(Error::into_rig_trouble) }
    }

    async fn probe(&self, service: Service) -> Result<()> {
        match service {
            SQL => self.central().connect().await.map(drop),
            Service::Alarms | Service::Curl => Ok(()),
            _ => control(CLIENT.get(self.url(service, "/healthz")?)).await.map(drop),
        }
    }
}
