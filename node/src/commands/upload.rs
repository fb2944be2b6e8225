//! Reads a file of events and posts it to the node, in as many requests as its size needs.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde::de::DeserializeOwned;

use super::client::Client;
use crate::alarms::InputError;

/// The whole file is held in memory, with a copy of each payload.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Half of what the node takes in one request.
const REQUEST_BYTES: usize = 8 << 20;

/// Parses the whole file first, so that a fault anywhere in it sends nothing. `-` is standard input.
pub fn read<T>(file: &Path, parse: fn(&[u8]) -> Result<Vec<T>, InputError>) -> anyhow::Result<Vec<T>> {
    let is_stdin = file == Path::new("-");
    let attempt = || {
        let source: Box<dyn Read> = if is_stdin {
            Box::new(io::stdin())
        } else {
            let file = File::open(file)?;
            within_limit(file.metadata()?.len())?;
            Box::new(file)
        };
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        within_limit(bytes.len() as u64)?;
        anyhow::Ok(parse(&bytes)?)
    };
    attempt().with_context(|| if is_stdin { "standard input".into() } else { file.display().to_string() })
}

fn within_limit(bytes: u64) -> anyhow::Result<()> {
    ensure!(bytes <= MAX_FILE_BYTES, "it is larger than the limit of {} MiB; split it", MAX_FILE_BYTES >> 20);
    Ok(())
}

/// Posts JSON values in order, and returns the answer to each request.
pub async fn post<T: DeserializeOwned>(
    client: &Client<'_>,
    path: &str,
    values: &[impl AsRef<str>],
) -> anyhow::Result<Vec<T>> {
    let (mut answers, mut sent) = (Vec::new(), 0);
    while sent < values.len() {
        let (mut body, mut count) = (String::new(), 0);
        for value in values[sent..].iter().map(AsRef::as_ref) {
            if count > 0 && body.len() + value.len() > REQUEST_BYTES {
                break;
            }
            body.extend([value, "\n"]);
            count += 1;
        }
        let answer = client.call(client.request(Method::POST, path)?.body(body)).await;
        answers.push(answer.map_err(|error| match sent {
            0 => error,
            _ => {
                error.context(format!(
                    "only the first {sent} of {} went in; it is safe to repeat",
                    values.len()
                ))
            }
        })?);
        sent += count;
    }
    Ok(answers)
}
