//! One trial: start a rig, play the scenario, judge, keep the evidence, remove the rig.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::time::Instant;

use futures::FutureExt;
use localdb_rig::{Error, Plan, Rig};

use super::aftermath::{self, Aftermath};
use super::exhibits::Exhibits;
use super::gauges;
use crate::check::{Entry, Mode};
use crate::report::{Trial, folder, timeline};
use crate::subject::Subject;
use crate::verdict::{Finding, Judgement, Objection};

/// The clause that every scenario relies on.
const RESPONDS: &str = "the node starts, answers and does what the scenario waits for";

pub(super) const EVIDENCE_FILE: &str = "evidence.json";
/// Takes the place of the evidence when the scenario did not get to its end.
pub(super) const OBJECTION_FILE: &str = "objection.json";

/// What the report says of a trial besides its finding.
struct Particulars {
    overrides: Vec<String>,
    injected_io_errors: bool,
}

/// Runs a check or its control, and leaves the evidence under `run_folder`.
pub async fn run(check: &Entry, mode: Mode, subject: &Subject, run_folder: &Path) -> Trial {
    let started = Instant::now();
    let label = if mode.is_control() { format!("{}-control", check.name) } else { check.name.to_owned() };
    let evidence = Path::new(folder::EVIDENCE).join(&label);
    let (plan, overrides) = subject.plan(check, mode);
    let mut particulars = Particulars { overrides, injected_io_errors: false };

    let folder = run_folder.join(&evidence);
    let finding = AssertUnwindSafe(on_its_rig(check, mode, plan.named(&label), &folder, &mut particulars))
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(Objection::Inconclusive("the check itself panicked".into())))
        .unwrap_or_else(|objection| Err(objection).into());
    let Particulars { overrides, injected_io_errors } = particulars;
    Trial {
        finding,
        seconds: started.elapsed().as_secs_f64(),
        overrides,
        injected_io_errors,
        evidence: Some(evidence),
    }
}

async fn on_its_rig(
    check: &Entry,
    mode: Mode,
    plan: Plan,
    folder: &Path,
    particulars: &mut Particulars,
) -> Judgement<Finding> {
    let (rig, started) = plan.try_to_start().await?;
    let exhibits = Exhibits::new(folder, &rig);
    let mut finding = match started {
        Ok(()) => try_and_judge(check, mode, &rig, &exhibits, particulars).await?,
        Err(error) => {
            let logs = aftermath::keep_logs(&rig, &exhibits).await;
            Finding::from(Err(object(error, &exhibits).await?)).and(logs.map(drop).map_err(Objection::from))
        }
    };
    finding.observed = exhibits.redact(&finding.observed);
    // The evidence is in, so this has no bearing on the verdict.
    if let Err(error) = rig.down().await {
        finding.observed += &format!(". Left behind: {error}");
    }
    Ok(finding)
}

async fn try_and_judge(
    check: &Entry,
    mode: Mode,
    rig: &Rig,
    exhibits: &Exhibits<'_>,
    particulars: &mut Particulars,
) -> Judgement<Finding> {
    let (own, readings) = gauges::watch(rig, play(check, mode, rig, exhibits)).await;
    exhibits.save_json(timeline::READINGS_FILE, &readings)?;
    particulars.overrides.extend(rig.overrides());

    let own = Finding::from(own);
    let own = if mode.is_control() { own.of_control(check.control.breaks) } else { own };
    let may_inject = (check.injects_io_errors)(mode);
    Ok(match Aftermath::collect(rig, exhibits).await {
        Ok(aftermath) => {
            particulars.injected_io_errors = aftermath.excuses_io_errors(may_inject);
            aftermath.weigh(own, may_inject)
        }
        Err(error) => own.and(Err(error.into())),
    })
}

async fn play(check: &Entry, mode: Mode, rig: &Rig, exhibits: &Exhibits<'_>) -> Judgement {
    match (check.scenario)(rig, mode).await {
        Ok(evidence) => {
            exhibits.save_json(EVIDENCE_FILE, &evidence)?;
            (check.judge)(&evidence)
        }
        Err(error) => Err(object(error, exhibits).await?),
    }
}

/// Records why there is no evidence.
async fn object(error: Error, exhibits: &Exhibits<'_>) -> localdb_rig::Result<Objection> {
    // A wait whose probe hangs on a stalled engine runs out just as one on a stalled node does.
    let objection = Objection::from(match error {
        Error::Timeout { .. } => localdb_rig::engine_version().await.err().unwrap_or(error),
        other => other,
    });
    exhibits.save_json(OBJECTION_FILE, &Finding::from(Err(objection.clone())))?;
    Ok(objection)
}

impl From<Error> for Objection {
    fn from(error: Error) -> Self {
        match error.is_inconclusive() {
            true => Self::Inconclusive(format!("{error:#}")),
            false => Self::Broken { clause: RESPONDS, observed: format!("{error:#}") },
        }
    }
}
