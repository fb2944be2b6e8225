//! What Linux says of this machine.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::{fmt, fs, thread};

use anyhow::{Context, Result};
use serde::Serialize;

#[derive(Serialize)]
pub struct Machine {
    processor: String,
    cores: usize,
    memory_bytes: f64,
    sqlite: &'static str,
}

impl Machine {
    pub fn this() -> Result<Self> {
        Ok(Self {
            // Not every architecture names its processor there.
            processor: field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into()),
            cores: thread::available_parallelism()?.get(),
            memory_bytes: bytes("/proc/meminfo", "MemTotal")?,
            sqlite: rusqlite::version(),
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processor, cores, memory_bytes, sqlite } = self;
        write!(formatter, "{processor}, {cores} cores, {:.0} GB; SQLite {sqlite}", memory_bytes / 1e9)
    }
}

/// A size from a file of `name: value` lines in `/proc`.
pub fn bytes(file: &str, name: &str) -> Result<f64> {
    let value = field(file, name)?;
    Ok(match value.strip_suffix(" kB") {
        Some(kibibytes) => kibibytes.parse::<f64>()? * 1024.0,
        None => value.parse()?,
    })
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(found.with_context(|| format!("{file} has no {name}"))?.1.trim().to_owned())
}

pub fn is_in_memory(folder: &Path) -> Result<bool> {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    let volume = rustix::fs::statfs(folder).with_context(|| format!("cannot use {}", folder.display()))?;
    Ok(volume.f_type == TMPFS_MAGIC)
}

pub fn unused_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
