//! [`super::boot`] with an artifact ten times as large.

use anyhow::Result;

use super::LARGE;
use super::boot::{Figures, deploy_and_boot};
use crate::Bench;
use crate::figure::{Figure, Samples, Unit};
use crate::workload::PAYLOAD_BYTES;

const FIGURES: Figures = Figures {
    deploy: Figure::new("Large artifact: from `deploy publish` until cached", Unit::Seconds),
    boot: Figure::new("Large artifact: start to running from cache", Unit::Seconds),
    memory: Figure::new("Large artifact: peak memory", Unit::Bytes),
};

pub async fn sample(bench: &Bench, samples: &mut Samples) -> Result<()> {
    deploy_and_boot(bench.rows * PAYLOAD_BYTES * LARGE, 1, FIGURES, samples).await
}
