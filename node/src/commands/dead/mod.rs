//! `dead`: look at dead letters and decide about them, from either node of the pair.

mod file;
mod select;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::Subcommand;

use self::file::{export, export_to_stdout, import};
use self::select::{Choice, Filter, collect, find};
use super::client::Client;
use super::output::Output;
use crate::alarms::Retried;
use crate::config::Config;
use crate::http::Discarded;

#[derive(Subcommand)]
pub enum Command {
    /// List dead letters with their reasons, oldest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most to show [default: 100 as text, all as JSON]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
        limit: Option<u32>,
    },
    /// Show one dead letter with its payload
    Show {
        /// Its id from `dead list`, or a start of it that no other has
        id: String,
    },
    /// Queue dead letters for delivery again
    Retry(Choice),
    /// Write dead letters as JSON Lines. They stay on the node
    Export {
        /// A new file [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Queue the events of an export for delivery, skipping any that the node has
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Delete dead letters for good, on both nodes
    Discard(Choice),
}

impl Command {
    pub async fn run(self, config: &Config, output: Output) -> anyhow::Result<()> {
        let client = &Client::new(config)?;
        match self {
            Self::List { filter, limit } => list(client, &filter, limit, output).await,
            Self::Show { id } => show(client, id, output).await,
            Self::Retry(choice) => retry(client, choice, output).await,
            Self::Export { file, filter } => match file.filter(|file| file != Path::new("-")) {
                Some(file) => export(client, &filter, &file, output).await,
                None => export_to_stdout(client, &filter).await,
            },
            Self::Import { file } => import(client, &file, output).await,
            Self::Discard(choice) => discard(client, choice, output).await,
        }
    }
}

async fn list(
    client: &Client<'_>,
    filter: &Filter,
    limit: Option<u32>,
    output: Output,
) -> anyhow::Result<()> {
    let default_limit = if output.json || filter.all { usize::MAX } else { 100 };
    let (letters, more) =
        collect(client, filter, limit.map_or(default_limit, |limit| limit as usize)).await?;
    if letters.is_empty() {
        return output.show(&letters, [["no dead letters".into()]]);
    }
    let heading = ["ID", "ALARM", "DIED", "ATTEMPTS", "REASON"].map(String::from);
    let rows = letters.iter().map(|letter| {
        let [died, reason] =
            [&letter.last_attempt_utc, &letter.last_error].map(|text| text.clone().unwrap_or_default());
        [letter.id.clone(), letter.alarm_id.clone(), died, letter.attempt_count.to_string(), reason]
    });
    output.show(&letters, std::iter::once(heading).chain(rows))?;
    if more {
        writeln!(io::stderr(), "There are more; see --limit and --all.")?;
    }
    Ok(())
}

async fn show(client: &Client<'_>, id: String, output: Output) -> anyhow::Result<()> {
    let letter = find(client, &id).await?;
    let rows = [
        ("id", Some(letter.id.clone())),
        ("alarm", Some(letter.alarm_id.clone())),
        ("enqueued", Some(letter.enqueued_at_utc.clone())),
        ("died", letter.last_attempt_utc.clone()),
        ("attempts", Some(letter.attempt_count.to_string())),
        ("reason", letter.last_error.clone()),
        ("payload", letter.payload_json.clone()),
        ("payload, base64", letter.payload_base64.clone()),
    ];
    output.show(&letter, rows.into_iter().filter_map(|(label, text)| Some([label.into(), text?])))
}

async fn retry(client: &Client<'_>, choice: Choice, output: Output) -> anyhow::Result<()> {
    let all = choice.filter.all;
    let answers: Vec<Retried> = choice.post(client, "/v1/dead/retry").await?;
    let total = Retried {
        retried: answers.iter().map(|answer| answer.retried).sum(),
        unparsable: answers.iter().map(|answer| answer.unparsable).sum(),
    };
    ensure!(all || total != Retried::default(), "no dead letter matches; see `dead list`");
    let mut lines = vec![[format!("{} queued again", total.retried)]];
    if total.unparsable > 0 {
        lines.push([format!(
            "{} stay dead because they do not parse: export, mend, import",
            total.unparsable
        )]);
    }
    output.show(&total, lines)
}

async fn discard(client: &Client<'_>, choice: Choice, output: Output) -> anyhow::Result<()> {
    let all = choice.filter.all;
    let answers: Vec<Discarded> = choice.post(client, "/v1/dead/discard").await?;
    let discarded = answers.iter().map(|answer| answer.discarded).sum();
    ensure!(all || discarded > 0, "no dead letter matches; see `dead list`");
    output.show(&Discarded { discarded }, [[format!("{discarded} discarded")]])
}
