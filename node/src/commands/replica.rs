//! `verify` and `rows`: how the running node's copy stands beside its peer's.

use std::process::ExitCode;

use clap::Subcommand;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::Client;
use super::output::Output;
use crate::config::Config;
use crate::http::{Parked, ParkedRetried, Quarantined, Verified};

/// The exit code of a `verify` that could not compare, as with `diff`.
pub const NOT_COMPARED: u8 = 2;
const SHOWN_CHARACTERS: usize = 100;

#[derive(Subcommand)]
pub enum Rows {
    /// List the peer's changes that this node could not apply
    Parked,
    /// Try the parked changes again now; exits 1 if some stay parked
    Retry,
    /// List the copies of rows that sync removed with no tombstone
    Quarantined,
}

pub async fn verify(config: &Config, output: Output) -> anyhow::Result<ExitCode> {
    let verified: Verified = ask(config, Method::POST, "/v1/verify").await?;
    let rows = verified.tables.iter().map(|table| {
        let verdict = if table.equal { "equal" } else { "DIFFERENT" };
        [table.table.clone(), table.rows.to_string(), table.peer_rows.to_string(), verdict.into()]
    });
    output.show(&verified, headed(["Table", "Rows here", "On the peer", "Copies"], rows))?;
    Ok(ExitCode::from(u8::from(!verified.equal)))
}

impl Rows {
    pub async fn run(self, config: &Config, output: Output) -> anyhow::Result<ExitCode> {
        match self {
            Self::Parked => {
                let parked: Vec<Parked> = ask(config, Method::GET, "/v1/parked").await?;
                let rows = parked.iter().map(|row| {
                    let (key, change) =
                        (brief(row.key.clone()), if row.deleted { "delete" } else { "write" });
                    [
                        format!("{:.0}", row.parked_at),
                        row.table.clone(),
                        key,
                        change.into(),
                        row.error.clone(),
                    ]
                });
                output.show(&parked, headed(["Parked", "Table", "Key", "Change", "Error"], rows))?;
            }
            Self::Retry => {
                let retried: ParkedRetried = ask(config, Method::POST, "/v1/parked/retry").await?;
                output.show(
                    &retried,
                    [[format!("{} applied, {} still parked", retried.applied, retried.parked)]],
                )?;
                return Ok(ExitCode::from(u8::from(retried.parked > 0)));
            }
            Self::Quarantined => {
                let kept: Vec<Quarantined> = ask(config, Method::GET, "/v1/quarantine").await?;
                let rows = kept.iter().map(|row| {
                    [format!("{:.0}", row.removed_at), row.table.clone(), brief(row.values.clone())]
                });
                output.show(&kept, headed(["Removed", "Table", "Row"], rows))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn ask<T: DeserializeOwned>(config: &Config, method: Method, path: &str) -> anyhow::Result<T> {
    let client = Client::new(config)?;
    client.call(client.request(method, path)?).await
}

fn headed<const COLUMNS: usize>(
    headings: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> impl Iterator<Item = [String; COLUMNS]> {
    std::iter::once(headings.map(String::from)).chain(rows)
}

fn brief(value: impl Into<Value>) -> String {
    let text = value.into().to_string();
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
