//! Which process a rig belongs to, precisely enough to tell from a label that it has died.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Owner {
    host: String,
    boot: String,
    pid_namespace: String,
    pid: u32,
    /// Tells the owner from a later process with the same id.
    started: Option<String>,
}

impl Owner {
    pub fn this_process() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let pid = std::process::id();
        Self {
            host: read("/proc/sys/kernel/hostname") + "/" + &read("/etc/machine-id"),
            boot: read("/proc/sys/kernel/random/boot_id"),
            pid_namespace: fs::read_link("/proc/self/ns/pid").unwrap_or_default().display().to_string(),
            pid,
            started: Process::read(pid).map(|process| process.started),
        }
    }

    /// False when in doubt, as for a process on another machine or in another container.
    pub fn is_dead(&self) -> bool {
        let observer = Self::this_process();
        if self.boot != observer.boot {
            return self.host == observer.host;
        }
        if self.pid_namespace != observer.pid_namespace {
            return false;
        }
        match Process::read(self.pid) {
            Some(process) => process.is_zombie || Some(process.started) != self.started,
            // /proc can be mounted so that it hides the processes of other users.
            None => {
                Pid::from_raw(self.pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
            }
        }
    }
}

struct Process {
    is_zombie: bool,
    started: String,
}

impl Process {
    /// Fields 3 and 22 of `stat`; field 2 is a name in parentheses, which may hold anything.
    fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        Some(Self { is_zombie: fields.next()? == "Z", started: fields.nth(18)?.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_lives_until_its_process_ends() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let started = Process::read(child.id()).map(|process| process.started);
        let owner = Owner { pid: child.id(), started, ..Owner::this_process() };
        let dead_while_running = owner.is_dead();

        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!dead_while_running);
        assert!(owner.is_dead());
    }

    #[test]
    fn a_reused_id_or_an_earlier_boot_means_dead() {
        assert!(Owner { started: Some("1".into()), ..Owner::this_process() }.is_dead());
        assert!(Owner { boot: "earlier".into(), ..Owner::this_process() }.is_dead());
    }

    #[test]
    fn an_owner_out_of_sight_counts_as_alive() {
        let gone_if_local = Owner { started: Some("1".into()), ..Owner::this_process() };
        assert!(!Owner { pid_namespace: "other".into(), ..gone_if_local.clone() }.is_dead());
        assert!(!Owner { host: "other".into(), boot: "other".into(), ..gone_if_local }.is_dead());
    }
}
