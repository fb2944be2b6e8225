//! Waiting for a condition, with a deadline.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Result};

/// The deadline of the built-in waits: longer than the node's longest backoff.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// How long a fault may go without meeting traffic before it counts as having had no effect.
pub(crate) const BITE_DEADLINE: Duration = Duration::from_secs(30);

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_REPORT_CHARS: usize = 2000;

/// Polls `probe` until `done` accepts its value, and returns that value.
///
/// A probe that fails counts as "not yet". Past the deadline the error carries the last value or failure seen.
/// If that failure was the rig's own, it is the error, so that the node is not blamed.
pub async fn wait_until<T: Debug, Fut: Future<Output = Result<T>>>(
    what: &str,
    deadline: Duration,
    mut probe: impl FnMut() -> Fut,
    mut done: impl FnMut(&T) -> bool,
) -> Result<T> {
    let began = Instant::now();
    let mut last = Ok("no answer".to_owned());
    while let Ok(seen) = timeout_at(began + deadline, probe()).await {
        last = match seen {
            Ok(value) if done(&value) => return Ok(value),
            Ok(value) => Ok(format!("{value:?}")),
            Err(error) if error.is_inconclusive() => Err(error),
            Err(error) => Ok(error.to_string()),
        };
        if began.elapsed() >= deadline {
            break;
        }
        sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
    let last = last?.chars().take(LONGEST_REPORT_CHARS).collect();
    Err(Error::Timeout { what: what.to_owned(), waited: deadline, last })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failing_probe_is_tried_again() {
        let mut answers = [Err(Error::NoEngine("not yet".into())), Ok(1), Ok(2)].into_iter();
        let probe = || std::future::ready(answers.next().unwrap());
        assert_eq!(wait_until("it is 2", PATIENCE, probe, |&value| value == 2).await.unwrap(), 2);
    }

    #[tokio::test]
    async fn a_wait_that_ends_on_the_rigs_own_trouble_does_not_blame_the_node() {
        let fails = async |error: fn() -> Error| {
            let probe = || std::future::ready(Err::<(), _>(error()));
            wait_until("it works", Duration::ZERO, probe, |()| true).await.unwrap_err()
        };
        assert!(fails(|| Error::Rig(anyhow::anyhow!("no space left"))).await.is_inconclusive());
        assert!(
            !fails(|| Error::Node { node: crate::A1, problem: "no answer".into() }).await.is_inconclusive()
        );
    }

    #[tokio::test]
    async fn a_wait_that_runs_out_reports_the_last_value_even_if_the_probe_then_hangs() {
        let mut answers = [41].into_iter();
        let probe = || {
            let answer = answers.next();
            async move { if let Some(value) = answer { Ok(value) } else { std::future::pending().await } }
        };
        let error =
            wait_until("it is 42", Duration::from_millis(50), probe, |&value| value == 42).await.unwrap_err();

        assert_eq!(error.to_string(), "gave up after 50ms waiting until it is 42; last seen: 41");
        assert!(!error.is_inconclusive());
        assert!(error.into_no_effect("a fault").is_inconclusive());
    }
}
