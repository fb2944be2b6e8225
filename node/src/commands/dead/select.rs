//! Which dead letters a command is about, and the requests that reach them.

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args};
use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::alarms::{DeadLetter, DeadPage};
use crate::commands::client::Client;
use crate::http::DeadQuery;

/// Keeps the address of a request well under the server's limit.
const IDS_PER_REQUEST: usize = 200;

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
    pub all: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").args(["ids", "id", "error", "all"]).required(true).multiple(true)))]
pub struct Choice {
    /// The same as --id
    #[arg(value_name = "ID", conflicts_with = "all")]
    ids: Vec<String>,
    #[command(flatten)]
    pub filter: Filter,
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

impl Choice {
    pub async fn post<T: DeserializeOwned>(
        mut self,
        client: &Client<'_>,
        path: &str,
    ) -> anyhow::Result<Vec<T>> {
        self.filter.id.append(&mut self.ids);
        let mut answers = Vec::new();
        for query in self.filter.queries() {
            answers.push(client.call(client.request(Method::POST, path)?.query(&query)).await?);
        }
        Ok(answers)
    }
}

/// Visits up to `limit` dead letters, page by page. Returns whether there are more.
pub async fn fetch(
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

pub async fn collect(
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

/// The letter with this id, or else the only one whose id starts so.
pub async fn find(client: &Client<'_>, id: &str) -> anyhow::Result<DeadLetter> {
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
