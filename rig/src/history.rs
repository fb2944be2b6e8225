//! What the rig did, and when.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Result, Rig, Service};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub kind: EventKind,
    pub action: String,
    pub services: Vec<Service>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Operation,
    Fault,
    Heal,
}

impl Rig {
    /// Every operation and fault so far, by the time it began.
    pub fn history(&self) -> Vec<Event> {
        let mut history = self.state().history.clone();
        history.sort_by_key(|event| event.began);
        history
    }

    /// Does `work` and adds it to the history, whether or not it succeeds.
    ///
    /// It goes on the heap: each layer around a verb holds a copy, and a scenario's would overflow the stack.
    pub(crate) fn record<T>(
        &self,
        kind: EventKind,
        action: impl Into<String>,
        services: &[Service],
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let work = Box::pin(work);
        async move {
            let began = Timestamp::now();
            let result = work.await;
            self.remember(
                began,
                kind,
                action.into(),
                services,
                result.as_ref().err().map(ToString::to_string),
            );
            result
        }
    }

    pub(crate) fn remember(
        &self,
        began: Timestamp,
        kind: EventKind,
        action: String,
        services: &[Service],
        error: Option<String>,
    ) {
        tracing::debug!(rig = self.name(), ?kind, action, ?services, error);
        let event =
            Event { began, ended: Timestamp::now(), kind, action, services: services.to_vec(), error };
        self.state().history.push(event);
    }
}

#[cfg(test)]
mod tests {
    use crate::Node;

    fn bytes<F: Future>(_verb: impl Fn(&'static Node) -> F) -> usize {
        size_of::<F>()
    }

    #[test]
    fn a_verb_that_runs_a_container_takes_little_of_its_callers_stack() {
        let sizes =
            [bytes(|node| node.cli(&[])), bytes(|node| node.break_io()), bytes(|node| node.skew_clock(1))];
        assert!(sizes.iter().all(|&size| size < 2048), "{sizes:?}");
    }
}
