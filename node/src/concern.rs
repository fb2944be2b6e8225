//! What each part of the node reports to health when something is wrong.

use serde::{Deserialize, Serialize};

/// How bad a [`Concern`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The node still does its job, with less margin.
    Degraded,
    /// The node needs an operator.
    Unhealthy,
}

/// One reason why the node is not healthy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Concern {
    pub severity: Severity,
    /// A stable name for programs to match on.
    pub code: String,
    /// What is wrong.
    pub message: String,
    /// What to do next.
    pub advice: String,
}

impl Concern {
    pub fn degraded(code: &str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            severity: Severity::Degraded,
            code: code.into(),
            message: message.into(),
            advice: advice.into(),
        }
    }

    pub fn unhealthy(code: &str, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Unhealthy, ..Self::degraded(code, message, advice) }
    }
}
