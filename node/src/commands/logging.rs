//! Logs: one line on standard error for each event, whatever text the event carries.

use std::io::IsTerminal;

use anyhow::anyhow;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format};
use tracing_subscriber::prelude::*;

use crate::text::printable;

pub fn start() -> anyhow::Result<()> {
    let level = match std::env::var("LOCALDB_LOG") {
        Ok(level) if !level.is_empty() => level
            .parse()
            .map_err(|_| anyhow!("LOCALDB_LOG is one of off, error, warn, info, debug and trace"))?,
        _ => LevelFilter::INFO,
    };
    // Below warnings the libraries log what they send, and that includes credentials.
    let filter = Targets::new()
        .with_targets([("localdb_node", level), ("localdb_engine", level)])
        .with_default(level.min(LevelFilter::WARN));
    let fields =
        format::debug_fn(|writer, field, value| match (field.name(), printable(&format!("{value:?}"))) {
            ("message", text) => write!(writer, "{text}"),
            (name, text) => write!(writer, "{name}={text}"),
        });
    let lines = fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        // Reporting a failed write to standard error on standard error would panic.
        .log_internal_errors(false)
        .fmt_fields(fields.delimited(" "));
    Ok(tracing_subscriber::registry().with(filter).with(lines).try_init()?)
}
