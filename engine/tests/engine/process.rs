//! Runs the current test again in a process of its own.

use std::process::Command;
use std::{env, fs, thread};

const ARGUMENT: &str = "LOCALDB_TEST_CHILD";

pub fn is_child() -> bool {
    env::var_os(ARGUMENT).is_some()
}

/// What the parent passed to [`rerun_alone`].
pub fn argument() -> String {
    env::var(ARGUMENT).unwrap()
}

pub fn rerun_alone(argument: &str) {
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", thread::current().name().unwrap()]).env(ARGUMENT, argument).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

pub fn peak_memory_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}
