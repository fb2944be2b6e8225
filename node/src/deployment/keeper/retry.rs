//! When to try a failed step again.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Backs off for as long as the step's input stays the same. A new input is tried at once.
pub struct Retry<Input> {
    last_failure: Option<(Input, Instant, Duration)>,
}

impl<Input: PartialEq> Retry<Input> {
    pub fn new() -> Self {
        Self { last_failure: None }
    }

    pub fn is_due(&self, input: &Input) -> bool {
        self.last_failure.as_ref().is_none_or(|(failed, at, wait)| failed != input || at.elapsed() >= *wait)
    }

    pub fn failed(&mut self, input: Input) {
        let wait = match &self.last_failure {
            Some((failed, _, wait)) if *failed == input => LONGEST_WAIT.min(*wait * 2),
            _ => FIRST_WAIT,
        };
        self.last_failure = Some((input, Instant::now(), wait));
    }

    pub fn reset(&mut self) {
        self.last_failure = None;
    }
}
