//! `alarms send` and `migrate --dry-run`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use serde_json::json;

use super::client::Client;
use super::output::Output;
use super::upload;
use crate::alarms::{Event, ReceiptStatus, Tally, legacy};
use crate::config::Config;
use crate::http::Receipts;

#[derive(Subcommand)]
pub enum Command {
    /// Give the running node a file of alarms: one JSON object, an array, or JSON Lines
    Send {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

impl Command {
    pub async fn run(self, config: &Config, output: Output) -> anyhow::Result<()> {
        let Self::Send { file } = self;
        let events = upload::read(&file, Event::parse_all)?;
        let payloads: Vec<&str> = events.iter().map(Event::payload).collect();
        let answers: Vec<Receipts> = upload::post(&Client::new(config)?, "/v1/alarms", &payloads).await?;

        let results: Vec<_> = answers.into_iter().flat_map(|answer| answer.results).collect();
        let stored = results.iter().filter(|receipt| receipt.status == ReceiptStatus::Stored).count();
        let duplicate = results.len() - stored;
        output.show(
            &json!({ "stored": stored, "duplicate": duplicate, "results": results }),
            [[format!("{stored} stored, {duplicate} duplicate")]],
        )
    }
}

#[derive(Args)]
pub struct Migrate {
    /// Change nothing. The node itself migrates when it starts
    #[arg(long, required = true)]
    dry_run: bool,
    /// The legacy file [default: alarm_historian.legacy_database]
    file: Option<PathBuf>,
}

impl Migrate {
    pub fn run(self, config: &Config, output: Output) -> anyhow::Result<()> {
        let file = self.file.or_else(|| config.alarm_historian.sink.legacy_database.clone());
        let file = file.context("name the legacy file, here or as alarm_historian.legacy_database")?;
        show_tally(&legacy::dry_run(&file, &config.local_db.path)?, output)
    }
}

pub fn show_tally(tally: &Tally, output: Output) -> anyhow::Result<()> {
    let Tally { read, new, already_there, dead } = tally;
    let rows =
        [("read", read), ("new", new), ("already there", already_there), ("new, stored as dead", dead)];
    output.show(tally, rows.map(|(label, count)| [label.into(), count.to_string()]))
}
