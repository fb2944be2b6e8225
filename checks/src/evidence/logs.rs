//! What must never be in a node's log.

use localdb_rig::Service;
use serde::{Deserialize, Serialize};

use crate::verdict::{Judgement, premise, require};

pub const NO_IO_ERROR: &str = "no log has an I/O error";
pub const NO_PANIC: &str = "no node panics";
const NO_SECRET: &str = "no log has a secret";

/// The offending lines of one node's whole log, with secrets taken out.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogScan {
    pub node: Service,
    pub lines: usize,
    io_errors: Vec<String>,
    panics: Vec<String>,
    secrets: Vec<String>,
}

impl LogScan {
    pub fn of(node: Service, log: &str, secrets: &[String]) -> Self {
        let log = redact(log, secrets);
        let lines_with = |marks: &[&str]| {
            log.lines()
                .filter(|line| marks.iter().any(|mark| line.contains(mark)))
                .map(String::from)
                .collect()
        };
        Self {
            node,
            lines: log.lines().count(),
            io_errors: lines_with(&["disk I/O error", "SQLITE_IOERR"]),
            panics: lines_with(&["panicked"]),
            secrets: lines_with(&[REDACTED]),
        }
    }

    pub fn has_no_io_error(&self) -> Judgement<()> {
        self.has_none(&self.io_errors, NO_IO_ERROR)
    }

    pub fn has_no_panic_or_secret(&self) -> Judgement<()> {
        self.has_none(&self.panics, NO_PANIC)?;
        self.has_none(&self.secrets, NO_SECRET)
    }

    fn has_none(&self, found: &[String], clause: &'static str) -> Judgement<()> {
        premise!(self.lines > 0, "the log of {} is empty", self.node);
        require!(
            found.is_empty(),
            clause,
            "{} has {} such lines; the first: {}",
            self.node,
            found.len(),
            found[0]
        );
        Ok(())
    }
}

const REDACTED: &str = "[secret removed by the gate]";

pub fn redact(text: &str, secrets: &[String]) -> String {
    let mut secrets: Vec<_> =
        secrets.iter().map(|secret| secret.trim()).filter(|secret| !secret.is_empty()).collect();
    // Longest first, or a secret that contains another would be left in part.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
}

#[cfg(test)]
mod tests {
    use localdb_rig::A1;

    use super::*;
    use crate::verdict::{broken, is_inconclusive};

    #[test]
    fn both_spellings_of_an_io_error_are_found_anywhere_in_the_log() {
        for error in ["disk I/O error", "SQLITE_IOERR_WRITE"] {
            let log = format!("store failed: {error}\n{}", "all is well\n".repeat(10_000));
            assert_eq!(broken(LogScan::of(A1, &log, &[]).has_no_io_error()), NO_IO_ERROR);
        }
    }

    #[test]
    fn a_leaked_secret_fails_and_is_not_repeated() {
        let secrets = ["tulip".into(), "tulip-bulb\n".into(), String::new()];
        let scan = LogScan::of(A1, "dialling with tulip-bulb", &secrets);
        assert_eq!(broken(scan.has_no_panic_or_secret()), NO_SECRET);
        assert_eq!(scan.secrets, [format!("dialling with {REDACTED}")]);
    }

    #[test]
    fn an_empty_log_proves_nothing() {
        assert!(is_inconclusive(LogScan::of(A1, "", &[]).has_no_io_error()));
    }
}
