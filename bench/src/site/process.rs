//! The workspace's other programs, and what a running one uses.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::machine;

/// A program that was built together with this one.
pub fn program(name: &str) -> Result<Command> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.is_file(), "{} is missing: run `cargo build --workspace --bins`", path.display());
    Ok(Command::new(path))
}

/// Runs a command that has to succeed, and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [printed, complaint] = [output.stdout, output.stderr].map(String::from_utf8);
    ensure!(output.status.success(), "{command:?} failed: {}{}", printed?, complaint?);
    Ok(printed?)
}

/// Dropping it kills the process.
pub struct Process(pub Child);

/// Nanoseconds on a processor, by thread.
pub struct CpuReading(HashMap<OsString, u64>);

impl Process {
    pub fn resident_bytes(&self) -> Result<f64> {
        machine::bytes(&self.file("status"), "VmRSS")
    }

    pub fn peak_resident_bytes(&self) -> Result<f64> {
        machine::bytes(&self.file("status"), "VmHWM")
    }

    pub fn bytes_written_to_disk(&self) -> Result<f64> {
        machine::bytes(&self.file("io"), "write_bytes")
    }

    /// The process's own total counts in hundredths of a second, too coarse for one that is idle.
    pub fn cpu(&self) -> Result<CpuReading> {
        let threads = fs::read_dir(self.file("task"))?.flatten().filter_map(|thread| {
            let times = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name(), times.split(' ').next()?.parse().ok()?))
        });
        let reading = CpuReading(threads.collect());
        ensure!(!reading.0.is_empty(), "this kernel does not report the CPU time of threads");
        Ok(reading)
    }

    pub fn terminate(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        let status = self.0.wait()?;
        ensure!(status.success(), "the process ended with {status}");
        Ok(())
    }

    fn file(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl CpuReading {
    pub fn seconds_since(&self, earlier: &Self) -> f64 {
        let spent =
            self.0.iter().map(|(thread, now)| now.saturating_sub(*earlier.0.get(thread).unwrap_or(&0)));
        spent.sum::<u64>() as f64 / 1e9
    }
}
