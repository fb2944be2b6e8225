//! One trial: start a rig, play the scenario, judge, keep the evidence, remove the rig.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::time::Instant;

use futures::FutureExt;
use localdb_rig::{Error, Plan, Rig};

use super::aftermath::Aftermath;
use super::exhibits::Exhibits;
use super::gauges;
use crate::check::{Entry, Mode};
use crate::evidence::logs;
use crate::report::{Trial, folder, timeline};
use crate::subject::Subject;
use crate::verdict::{Finding, Judgement, Objection};

/// The clause that every scenario relies on.
const RESPONDS: &str = "the node starts, answers and does what the scenario waits for";

/// Runs a check or its control, and leaves the evidence under `run_folder`.
pub async fn run(check: &Entry, mode: Mode, subject: &Subject, run_folder: &Path) -> Trial {
    let started = Instant::now();
    let label = if mode.is_control() { format!("{}-control", check.name) } else { check.name.to_owned() };
    let evidence = Path::new(folder::EVIDENCE).join(&label);
    let (plan, mut overrides) = subject.plan(check, mode);

    let folder = run_folder.join(&evidence);
    let secrets = plan.secrets();
    let mut finding = AssertUnwindSafe(on_its_rig(check, mode, plan.named(&label), &folder, &mut overrides))
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(Objection::Inconclusive("the check itself panicked".into())))
        .unwrap_or_else(|objection| Err(objection).into());
    // A node that does not start is quoted before there is a rig to ask for its secrets.
    finding.observed = logs::redact(&finding.observed, &secrets);
    Trial {
        finding,
        seconds: started.elapsed().as_secs_f64(),
        overrides,
        injected_io_errors: (check.injects_io_errors)(mode),
        evidence: Some(evidence),
    }
}

async fn on_its_rig(
    check: &Entry,
    mode: Mode,
    plan: Plan,
    folder: &Path,
    overrides: &mut Vec<String>,
) -> Judgement<Finding> {
    let rig = plan.start().await?;
    let exhibits = Exhibits::new(folder, &rig);

    let (own, readings) = gauges::watch(&rig, play(check, mode, &rig, &exhibits)).await;
    exhibits.save_json(timeline::READINGS_FILE, &readings)?;
    overrides.extend(rig.overrides());

    let own = Finding::from(own);
    let own = if mode.is_control() { own.of_control(check.control.breaks) } else { own };
    let shared = match Aftermath::collect(&rig, &exhibits).await {
        Ok(aftermath) => aftermath.judge((check.injects_io_errors)(mode)),
        Err(error) => Err(error.into()),
    };
    let mut finding = own.and(shared);
    finding.observed = exhibits.redact(&finding.observed);
    // The evidence is in, so this has no bearing on the verdict.
    if let Err(error) = rig.down().await {
        finding.observed += &format!(". Left behind: {error}");
    }
    Ok(finding)
}

async fn play(check: &Entry, mode: Mode, rig: &Rig, exhibits: &Exhibits<'_>) -> Judgement {
    let evidence = (check.scenario)(rig, mode).await?;
    exhibits.save_json("evidence.json", &evidence)?;
    (check.judge)(&evidence)
}

impl From<Error> for Objection {
    fn from(error: Error) -> Self {
        match error.is_inconclusive() {
            true => Self::Inconclusive(format!("{error:#}")),
            false => Self::Broken { clause: RESPONDS, observed: format!("{error:#}") },
        }
    }
}
