//! Stopwatches, and waiting for a condition.

use std::ops::AddAssign;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cpu_time::ProcessTime;

const PATIENCE: Duration = Duration::from_secs(300);
const LEAST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// In seconds.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall: f64,
    /// Of this whole process, in user space and in the kernel.
    pub cpu: f64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, more: Self) {
        (self.wall, self.cpu) = (self.wall + more.wall, self.cpu + more.cpu);
    }
}

pub fn cost(work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let (wall, cpu) = (Instant::now(), ProcessTime::try_now()?);
    work()?;
    Ok(Cost { wall: wall.elapsed().as_secs_f64(), cpu: cpu.try_elapsed()?.as_secs_f64() })
}

/// The wall time that `work` takes, and what it gave.
pub async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
    let began = Instant::now();
    let value = work.await?;
    Ok((began.elapsed().as_secs_f64(), value))
}

/// Asks again after a fiftieth of the time waited so far, which bounds both the error and the load.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds().await? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Tokio's timer counts whole milliseconds.
        thread::sleep((began.elapsed() / 50).clamp(LEAST_PAUSE, LONGEST_PAUSE));
    }
    Ok(())
}
