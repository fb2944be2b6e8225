//! `dead`: look at dead letters and decide about them, from either node of the pair.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args, Subcommand};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::alarms::show_tally;
use super::client::Client;
use super::output::{Output, print, printable_json};
use super::upload;
use crate::alarms::{DeadLetter, DeadPage, InputError, Retried, Tally};
use crate::config::Config;
use crate::http::{DeadQuery, Discarded};

/// Keeps the address of a request well under the server's limit.
const IDS_PER_REQUEST: usize = 200;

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

#[derive(Args, Default)]
pub struct Filter {
    /// Only this id; may be repeated
    #[arg(long)]
    id: Vec<String>,
    /// Only those whose reason contains this text
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Every dead letter
    #[arg(long, conflicts_with_all = ["id", "error"])]
    all: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").args(["ids", "id", "error", "all"]).required(true).multiple(true)))]
pub struct Choice {
    /// The same as --id
    #[arg(value_name = "ID", conflicts_with = "all")]
    ids: Vec<String>,
    #[command(flatten)]
    filter: Filter,
}

impl Filter {
    fn queries(&self) -> Vec<DeadQuery> {
        let query =
            |id| DeadQuery { id, error: self.error.clone(), all: Some(self.all), ..DeadQuery::default() };
        match self.id.as_slice() {
            [] => vec![query(None)],
            ids => ids.chunks(IDS_PER_REQUEST).map(|ids| query(Some(ids.join(",")))).collect(),
        }
    }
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
                None => fetch(client, &filter, usize::MAX, |letter| Ok(print(&export_line(&letter)?)?))
                    .await
                    .map(drop),
            },
            Self::Import { file } => import(client, &file, output).await,
            Self::Discard(choice) => discard(client, choice, output).await,
        }
    }
}

/// Visits up to `limit` dead letters, page by page. Returns whether there are more.
async fn fetch(
    client: &Client<'_>,
    filter: &Filter,
    mut limit: usize,
    mut visit: impl FnMut(DeadLetter) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    for mut query in filter.queries() {
        loop {
            if limit == 0 {
                return Ok(true);
            }
            query.limit = Some(limit);
            let page: DeadPage = client.call(client.request(Method::GET, "/v1/dead")?.query(&query)).await?;
            limit = limit.saturating_sub(page.dead.len());
            page.dead.into_iter().try_for_each(&mut visit)?;
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
    }
    Ok(false)
}

async fn collect(
    client: &Client<'_>,
    filter: &Filter,
    limit: usize,
) -> anyhow::Result<(Vec<DeadLetter>, bool)> {
    let mut letters = Vec::new();
    let keep = |letter| {
        letters.push(letter);
        Ok(())
    };
    let more = fetch(client, filter, limit, keep).await?;
    Ok((letters, more))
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

/// The letter with this id, or else the only one whose id starts so.
async fn find(client: &Client<'_>, id: &str) -> anyhow::Result<DeadLetter> {
    let filter = Filter { id: vec![id.into()], ..Filter::default() };
    if let Some(letter) = collect(client, &filter, 1).await?.0.pop() {
        return Ok(letter);
    }
    let mut found = None;
    let keep_match = |letter: DeadLetter| {
        if letter.id.starts_with(id) {
            ensure!(found.replace(letter).is_none(), "several ids start with {id}; give more of it");
        }
        Ok(())
    };
    fetch(client, &Filter::default(), usize::MAX, keep_match).await?;
    found.with_context(|| format!("no dead letter has the id {id}"))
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

impl Choice {
    async fn post<T: DeserializeOwned>(mut self, client: &Client<'_>, path: &str) -> anyhow::Result<Vec<T>> {
        self.filter.id.append(&mut self.ids);
        let mut answers = Vec::new();
        for query in self.filter.queries() {
            answers.push(client.call(client.request(Method::POST, path)?.query(&query)).await?);
        }
        Ok(answers)
    }
}

/// An earlier export may be the only copy of discarded letters, so it is never overwritten.
async fn export(client: &Client<'_>, filter: &Filter, path: &Path, output: Output) -> anyhow::Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    let file = file.with_context(|| format!("cannot create {}", path.display()))?;
    let mut exported = 0_u64;
    let written = async {
        let mut writer = BufWriter::new(&file);
        let write = |letter| {
            exported += 1;
            Ok(writeln!(writer, "{}", export_line(&letter)?)?)
        };
        fetch(client, filter, usize::MAX, write).await?;
        writer.flush()?;
        anyhow::Ok(file.sync_all()?)
    };
    // Part of an export must not pass for all of it.
    written.await.inspect_err(|_| drop(std::fs::remove_file(path)))?;
    output.show(&json!({ "exported": exported }), [[format!("{exported} exported to {}", path.display())]])
}

fn export_line(letter: &DeadLetter) -> serde_json::Result<String> {
    serde_json::to_string(letter).map(|json| printable_json(&json))
}

async fn import(client: &Client<'_>, file: &Path, output: Output) -> anyhow::Result<()> {
    // The export of no dead letters is an empty file.
    let letters = upload::read(file, |bytes| match DeadLetter::parse_all(bytes) {
        Err(InputError::Empty) => Ok(Vec::new()),
        parsed => parsed,
    })?;
    let lines =
        letters.into_iter().map(|letter| serde_json::to_string(&letter)).collect::<Result<Vec<_>, _>>()?;
    let mut total = Tally::default();
    for tally in upload::post(client, "/v1/dead/import", &lines).await? {
        total += tally;
    }
    show_tally(&total, output)
}
