//! Downloads an artifact slice by slice, so that a slow link works and a cut one loses little.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::{Central, QUERY_TIMEOUT, SLICE_TIMEOUT, within};
use crate::deployment::artifact::{Artifact, Spool};
use crate::task::blocking;

/// A row arrives only whole, so the first slice and its deadline set the slowest link that works.
const FIRST_SLICE_BYTES: i32 = 64 * 1024;
const MAX_SLICE_BYTES: i32 = 1024 * 1024;
const ROW: &str = "FROM deployment WHERE cluster_id = $1 AND generation = $2";

impl Central {
    /// Reads from one snapshot into a temporary file in `folder`. A failure leaves what has arrived in `partial`,
    /// from which the next call goes on.
    pub(in crate::deployment) async fn fetch(
        &self,
        generation: i64,
        folder: &Path,
        partial: &mut Option<Spool>,
    ) -> anyhow::Result<Artifact> {
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let select = &format!("SELECT octet_length(artifact) {ROW}");
        let row =
            within(QUERY_TIMEOUT, self.client.query_opt(select, &[&self.cluster_id, &generation])).await?;
        let bytes: i32 = row.context("central no longer has it")?.try_get(0)?;
        let select = &format!("SELECT substring(artifact FROM $3::int FOR $4::int) {ROW}");
        let select = within(QUERY_TIMEOUT, self.client.prepare(select)).await?;
        self.execute("SET LOCAL statement_timeout = '29s'").await?;

        let mut spool = match partial.take() {
            Some(spool) if self.starts_with(generation, &spool).await? => spool,
            _ => Spool::new(folder, bytes.try_into()?)?,
        };
        let (mut start, mut length) = (i32::try_from(spool.bytes())? + 1, FIRST_SLICE_BYTES);
        while start <= bytes {
            let asked = Instant::now();
            let slice = async {
                self.client.query_one(&select, &[&self.cluster_id, &generation, &start, &length]).await
            };
            let row = match within(SLICE_TIMEOUT, slice).await {
                Ok(row) => row,
                Err(error) => {
                    *partial = Some(spool);
                    return Err(error);
                }
            };
            (start, length) = (start + length, next_slice_bytes(length, asked.elapsed()));
            spool = blocking(move || {
                spool.write_all(row.try_get(0)?)?;
                anyhow::Ok(spool)
            })
            .await?;
        }
        // It wrote nothing, so a link that is cut just now must not cost the download.
        self.execute("COMMIT").await.ok();
        let artifact = spool.finish();
        ensure!(artifact.bytes() == bytes as u64, "central sent {} of {bytes} bytes", artifact.bytes());
        Ok(artifact)
    }

    /// Nothing but a rule keeps a row from changing between two snapshots, and halves of two artifacts must not run.
    async fn starts_with(&self, generation: i64, spool: &Spool) -> anyhow::Result<bool> {
        let select = &format!("SELECT encode(sha256(substring(artifact FOR $3::int)), 'hex') {ROW}");
        let bytes = i32::try_from(spool.bytes())?;
        let row =
            within(SLICE_TIMEOUT, self.client.query_one(select, &[&self.cluster_id, &generation, &bytes]))
                .await?;
        Ok(row.try_get::<_, &str>(0)? == spool.sha256())
    }
}

/// Keeps a slice to a small part of its deadline, so that the link may slow down several times over.
fn next_slice_bytes(bytes: i32, took: Duration) -> i32 {
    let next = match took.as_secs() {
        0..2 => bytes * 2,
        2..8 => bytes,
        _ => bytes / 2,
    };
    next.clamp(FIRST_SLICE_BYTES, MAX_SLICE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_grow_on_a_fast_link_and_stay_within_their_deadline_on_a_slow_one() {
        let settled_at = |bits_per_second: f64| {
            (0..20).fold(FIRST_SLICE_BYTES, |bytes, _| {
                let took = Duration::from_secs_f64(f64::from(bytes) * 8.0 / bits_per_second);
                assert!(took < SLICE_TIMEOUT, "{bytes} bytes at {bits_per_second} bit/s");
                next_slice_bytes(bytes, took)
            })
        };
        assert_eq!(
            [20e3, 256e3, 100e6].map(settled_at),
            [FIRST_SLICE_BYTES, FIRST_SLICE_BYTES, MAX_SLICE_BYTES]
        );
        assert_eq!(next_slice_bytes(MAX_SLICE_BYTES, SLICE_TIMEOUT / 2), MAX_SLICE_BYTES / 2);
    }
}
