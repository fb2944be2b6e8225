//! The one list of measurements.

mod boot;
mod bulk;
mod catch_up;
mod dead_letters;
mod drain;
mod full_queue;
mod growth;
mod idle;
mod intake;
mod large_artifact;
mod latency;
mod rig;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use futures::future::LocalBoxFuture;

use crate::Bench;
use crate::figure::Samples;

pub struct Measurement {
    pub name: &'static str,
    pub sample: for<'a> fn(&'a Bench, &'a mut Samples) -> LocalBoxFuture<'a, Result<()>>,
}

macro_rules! measurements {
    ($($module:ident),* $(,)?) => {
        &[$(Measurement {
            name: stringify!($module),
            sample: |bench, samples| Box::pin($module::sample(bench, samples)),
        }),*]
    };
}

pub const MEASUREMENTS: &[Measurement] = measurements![
    bulk,
    catch_up,
    latency,
    intake,
    drain,
    boot,
    idle,
    rig,
    growth,
    full_queue,
    dead_letters,
    large_artifact,
];

/// How many times the workload the large inputs are.
const LARGE: usize = 10;
/// What a figure of a large input is compared with.
const A_TENTH: &str = "itself at a tenth";

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(MEASUREMENTS.iter().map(|measurement| measurement.name))
}
