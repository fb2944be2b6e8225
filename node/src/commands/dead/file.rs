//! `dead export` and `dead import`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use serde_json::json;

use super::select::{Filter, fetch};
use crate::alarms::{DeadLetter, InputError, Tally};
use crate::commands::alarms::show_tally;
use crate::commands::client::Client;
use crate::commands::output::{Output, print, printable_json};
use crate::commands::upload;

pub async fn export_to_stdout(client: &Client<'_>, filter: &Filter) -> anyhow::Result<()> {
    fetch(client, filter, usize::MAX, |letter| Ok(print(&export_line(&letter)?)?)).await.map(drop)
}

/// An earlier export may be the only copy of discarded letters, so it is never overwritten.
pub async fn export(client: &Client<'_>, filter: &Filter, path: &Path, output: Output) -> anyhow::Result<()> {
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

pub async fn import(client: &Client<'_>, file: &Path, output: Output) -> anyhow::Result<()> {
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
