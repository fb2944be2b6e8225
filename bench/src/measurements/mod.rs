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
    /// Fewer for the long ones, so that the whole takes minutes.
    pub runs: u32,
    pub sample: for<'a> fn(&'a Bench, &'a mut Samples) -> LocalBoxFuture<'a, Result<()>>,
}

macro_rules! measurements {
    ($($module:ident: $runs:literal),* $(,)?) => {
        &[$(Measurement {
            name: stringify!($module),
            runs: $runs,
            sample: |bench, samples| Box::pin($module::sample(bench, samples)),
        }),*]
    };
}

pub const MEASUREMENTS: &[Measurement] = measurements![
    bulk: 3,
    catch_up: 3,
    latency: 3,
    intake: 3,
    drain: 3,
    boot: 1,
    idle: 1,
    rig: 1,
    growth: 1,
    full_queue: 1,
    dead_letters: 1,
    large_artifact: 1,
];

/// How many times the workload the large inputs are.
const LARGE: usize = 10;
/// What a figure of a large input is compared with.
const A_TENTH: &str = "itself at a tenth";

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(MEASUREMENTS.iter().map(|measurement| measurement.name))
}
