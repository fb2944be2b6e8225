//! What a check is.

use anyhow::Context;
use futures::future::LocalBoxFuture;
use localdb_rig::{Plan, Result, Rig};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::verdict::{Judgement, Objection};

/// Whether this trial is the check itself or its control.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Check,
    Control,
}

impl Mode {
    pub fn is_control(self) -> bool {
        self == Self::Control
    }
}

/// A sabotage under which a check's judge must fail, which shows that it can.
#[derive(Debug, Clone, Copy)]
pub struct Control {
    pub sabotage: &'static str,
    /// The clause on which the judge must fail. Failing on another is not good enough.
    pub breaks: &'static str,
}

/// Something of the operator's that a check works on. Without it, the check uses a sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Artifact,
    LegacyFile,
    PreviousBuild,
}

impl Input {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Artifact => "--artifact",
            Self::LegacyFile => "--legacy-db",
            Self::PreviousBuild => "--previous-binary",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Artifact => "A deployment of your own",
            Self::LegacyFile => "Migrating your legacy queue",
            Self::PreviousBuild => "Upgrading from your previous build",
        }
    }
}

pub(crate) trait Check: 'static {
    const NAME: &str;
    const PROMISE: &str;
    /// What the scenario does and what the judge compares, for someone who will not read the code.
    const METHOD: &str;
    const CONTROL: Control;
    const INPUT: Option<Input> = None;

    type Evidence: Serialize + DeserializeOwned;

    fn plan(mode: Mode) -> Plan;

    /// Acts and records. Its waits should also end on what a sabotaged node does, so that the judge
    /// decides, and at once; a wait that runs out fails the check, but never passes a control.
    async fn scenario(rig: &Rig, mode: Mode) -> Result<Self::Evidence>;

    fn judge(evidence: &Self::Evidence) -> Judgement;

    /// Whether the scenario may provoke I/O errors. They are excused only if it did hurt a disk.
    fn injects_io_errors(_mode: Mode) -> bool {
        false
    }
}

pub type Scenario = dyn Fn(&Rig, Mode) -> LocalBoxFuture<'_, Result<Value>> + Sync;

/// A check with its evidence as JSON, so that one list can hold them all. The judge therefore sees
/// exactly what is saved.
pub struct Entry {
    pub name: &'static str,
    pub promise: &'static str,
    pub method: &'static str,
    pub control: Control,
    pub input: Option<Input>,
    pub plan: fn(Mode) -> Plan,
    pub scenario: &'static Scenario,
    pub judge: fn(&Value) -> Judgement,
    pub injects_io_errors: fn(Mode) -> bool,
}

impl Entry {
    /// The input without which this check says nothing about a plant, and so is no part of its gate.
    pub fn needs(&self) -> Option<Input> {
        self.input.filter(|input| *input != Input::Artifact)
    }

    pub(crate) const fn of<C: Check>() -> Self {
        Self {
            name: C::NAME,
            promise: C::PROMISE,
            method: C::METHOD,
            control: C::CONTROL,
            input: C::INPUT,
            plan: C::plan,
            scenario: &|rig, mode| Box::pin(async move { record(C::scenario(rig, mode).await?) }),
            judge: judge::<C>,
            injects_io_errors: C::injects_io_errors,
        }
    }
}

pub(crate) fn record(evidence: impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(evidence).context("cannot record the evidence")?)
}

fn judge<C: Check>(recorded: &Value) -> Judgement {
    let evidence = serde::Deserialize::deserialize(recorded)
        .map_err(|error| Objection::Inconclusive(format!("the evidence cannot be read: {error}")))?;
    C::judge(&evidence)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::verdict::{broken, is_inconclusive, require};

    struct NothingLost;

    impl Check for NothingLost {
        const NAME: &str = "nothing_lost";
        const PROMISE: &str = "Nothing is lost.";
        const METHOD: &str = "Counts the losses.";
        const CONTROL: Control = Control { sabotage: "A loss is added to the count.", breaks: "no loss" };

        type Evidence = u32;

        fn plan(_: Mode) -> Plan {
            Plan::new([])
        }

        async fn scenario(_: &Rig, _: Mode) -> Result<u32> {
            Ok(0)
        }

        fn judge(lost: &u32) -> Judgement {
            require!(*lost == 0, "no loss", "{lost} lost");
            Ok("none lost".into())
        }
    }

    const ENTRY: Entry = Entry::of::<NothingLost>();

    #[test]
    fn the_judge_sees_what_was_recorded() {
        let judged = |lost: u32| (ENTRY.judge)(&record(lost).unwrap());
        assert_eq!(judged(0), Ok("none lost".into()));
        assert_eq!(broken(judged(1)), "no loss");
    }

    #[test]
    fn unreadable_evidence_is_never_a_pass() {
        assert!(is_inconclusive((ENTRY.judge)(&json!("none"))));
    }
}
