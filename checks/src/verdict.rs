//! What a judge can say.
//!
//! A judge returns what it measured, or objects. It objects in one of two ways: [`require!`] when the
//! node broke a clause of the promise, and [`premise!`] when the evidence cannot show either way.

use std::fmt;

pub use localdb_rig::printable;
use serde::{Deserialize, Serialize};

/// What was measured, in a few words, or why the check did not pass.
pub type Judgement<T = String> = Result<T, Objection>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Objection {
    Broken { clause: &'static str, observed: String },
    Inconclusive(String),
}

/// Fails the check unless the condition holds: `require!(condition, CLAUSE, "what was seen")`.
macro_rules! require {
    ($condition:expr, $clause:expr, $($observed:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::verdict::Objection::Broken { clause: $clause, observed: format!($($observed)+) });
        }
    };
}

/// Makes the check inconclusive unless the condition holds: `premise!(condition, "what was missing")`.
macro_rules! premise {
    ($condition:expr, $($missing:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::verdict::Objection::Inconclusive(format!($($missing)+)));
        }
    };
}

pub(crate) use {premise, require};

/// Ordered so that the verdict of many is their maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Inconclusive,
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "FAIL",
        })
    }
}

/// A judgement as the report records it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// The clause of the promise that was broken.
    pub broken: Option<String>,
    pub observed: String,
}

impl Finding {
    /// Adds a further judge's objection, if it has one. The worse verdict stands, and both are told.
    pub fn and(self, further: Judgement<()>) -> Self {
        let Err(objection) = further else { return self };
        let further = Self::from(Err(objection));
        let (worse, other) = if further.verdict > self.verdict { (further, self) } else { (self, further) };
        Self { observed: format!("{}. Also: {other}", worse.observed), ..worse }
    }

    /// Turns what a judge found under sabotage into the finding on that control. The control passes
    /// only if the judge failed on the clause that the sabotage breaks.
    pub fn of_control(self, expected_clause: &str) -> Self {
        let (verdict, observed) = match (self.verdict, self.broken.as_deref()) {
            (Verdict::Fail, Some(clause)) if clause == expected_clause => {
                (Verdict::Pass, format!("caught, as it should be: {}", self.observed))
            }
            (Verdict::Fail, clause) => (
                Verdict::Fail,
                format!(
                    "the judge should have failed on \"{expected_clause}\", but failed on \"{}\": {}",
                    clause.unwrap_or_default(),
                    self.observed
                ),
            ),
            (Verdict::Pass, _) => (Verdict::Fail, format!("the sabotage went unnoticed: {}", self.observed)),
            (Verdict::Inconclusive, _) => return self,
        };
        Self { verdict, broken: None, observed }
    }
}

impl From<Judgement> for Finding {
    fn from(judgement: Judgement) -> Self {
        match judgement {
            Ok(observed) => Self { verdict: Verdict::Pass, broken: None, observed },
            Err(Objection::Broken { clause, observed }) => {
                Self { verdict: Verdict::Fail, broken: Some(clause.to_owned()), observed }
            }
            Err(Objection::Inconclusive(observed)) => {
                Self { verdict: Verdict::Inconclusive, broken: None, observed }
            }
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(clause) = &self.broken {
            write!(formatter, "broken: \"{clause}\": ")?;
        }
        formatter.write_str(&printable(&self.observed))
    }
}

/// The clause that a judgement found broken, for the judges' own tests.
#[cfg(test)]
pub(crate) fn broken<T: fmt::Debug>(judgement: Judgement<T>) -> &'static str {
    match judgement {
        Err(Objection::Broken { clause, .. }) => clause,
        other => panic!("expected a broken clause, got {other:?}"),
    }
}

#[cfg(test)]
pub(crate) fn is_inconclusive<T>(judgement: Judgement<T>) -> bool {
    matches!(judgement, Err(Objection::Inconclusive(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn control(judgement: Judgement) -> Verdict {
        Finding::from(judgement).of_control("nothing is lost").verdict
    }

    fn breaking(clause: &'static str) -> Judgement {
        Err(Objection::Broken { clause, observed: "3 missing".into() })
    }

    #[test]
    fn a_control_passes_only_when_the_judge_fails_for_the_expected_reason() {
        assert_eq!(control(breaking("nothing is lost")), Verdict::Pass);
        assert_eq!(control(breaking("nothing is repeated")), Verdict::Fail);
        assert_eq!(control(Ok("all arrived".into())), Verdict::Fail);
        assert_eq!(control(Err(Objection::Inconclusive("no traffic".into()))), Verdict::Inconclusive);
    }

    #[test]
    fn a_further_judge_can_only_make_a_finding_worse() {
        let unsure = || Err(Objection::Inconclusive("empty log".into()));
        assert_eq!(Finding::from(Ok("fine".into())).and(Ok(())).verdict, Verdict::Pass);
        assert_eq!(Finding::from(Ok("fine".into())).and(unsure()).verdict, Verdict::Inconclusive);
        assert_eq!(Finding::from(breaking("nothing is lost")).and(unsure()).verdict, Verdict::Fail);
    }

    #[test]
    fn quoted_text_cannot_forge_a_line_or_an_escape() {
        let finding = Finding::from(Ok("é\nACCEPTED\u{1b}[2J".to_owned()));
        assert_eq!(finding.to_string(), r"é\nACCEPTED\u{1b}[2J");
    }
}
