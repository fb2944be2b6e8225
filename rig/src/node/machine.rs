//! Faults of the machine under a node: its clock and its disk.

use anyhow::Context;
use jiff::Timestamp;

use crate::docker::Files;
use crate::error::confirm;
use crate::wait::BITE_DEADLINE;
use crate::{EventKind, Node, Result, RunState, wait_until};

pub(super) const BALLAST_FILE: &str = "rig-ballast";
/// More than this free, and the volume is taken to be the host's own disk.
const LARGEST_BALLAST_BYTES: u64 = 2 << 30;
/// No commit fits, but a small artifact does, so the error can reach SQLite by way of a deployment.
const BROKEN_FILE_SIZE_BYTES: &str = "4096";

const PRELOAD_LIST: &str = "/etc/ld.so.preload";
const FAKETIME_LIBRARY: &str = "/etc/libfaketimeMT.so.1";
const FAKETIME_OFFSET: &str = "/etc/faketimerc";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Affliction {
    Clock,
    Disk,
    Io,
}

impl Node {
    /// Sets the node's wall clock this far from true time; its timers are not affected.
    ///
    /// The first call restarts a running node, to load libfaketime. Later calls step the clock as it runs.
    pub async fn skew_clock(&self, seconds: i64) -> Result<()> {
        let kind = if seconds == 0 { EventKind::Heal } else { EventKind::Fault };
        if seconds != 0 {
            self.afflict(Affliction::Clock);
        }
        let work = async {
            let mut files =
                Files::from([(FAKETIME_OFFSET.to_owned(), format!("{seconds:+}\n").into_bytes())]);
            let loaded = self.has_faketime().await?;
            if !loaded {
                files.insert(FAKETIME_LIBRARY.to_owned(), self.faketime_library().await?);
                files.insert(PRELOAD_LIST.to_owned(), format!("{FAKETIME_LIBRARY}\n").into_bytes());
            }
            self.install(files).await?;
            self.rig.state().unconfirmed_skews.insert(self.service, seconds);
            match self.run_state().await? {
                RunState::Running | RunState::Paused if !loaded => self.restart().await,
                RunState::Running => self.confirm_skew().await,
                _ => Ok(()),
            }
        };
        self.record(kind, format!("set the clock to {seconds:+} s"), work).await
    }

    async fn has_faketime(&self) -> Result<bool> {
        Ok(self.container().read_file(PRELOAD_LIST).await?.is_some())
    }

    async fn faketime_library(&self) -> Result<Vec<u8>> {
        let path = self.tool(&["find", "/usr/lib", "-maxdepth", "3", "-name", "libfaketimeMT.so.1"]).await?;
        let library = self.rig.sidecar().await?.read_file(path.trim()).await?;
        Ok(library.context("the base image has no libfaketime")?)
    }

    /// Also called after each start, for a clock that was set while the node could not answer.
    pub(crate) async fn confirm_skew(&self) -> Result<()> {
        let Some(seconds) = self.rig.state().unconfirmed_skews.remove(&self.service) else { return Ok(()) };
        let skew = || async {
            let time = self.status().await?.time;
            Ok(time.duration_since(Timestamp::now()).as_secs_f64())
        };
        let is_set = |skew: &f64| (skew - seconds as f64).abs() < 0.5;
        let seen = wait_until("the clock has moved", BITE_DEADLINE, skew, is_set).await;
        let fault =
            format!("setting the clock of {} to {seconds:+} s (a static binary ignores it)", self.service);
        seen.map(drop).map_err(|error| error.into_no_effect(fault))
    }

    /// Takes up all but `leave_bytes` of a [small disk](crate::Plan::small_disk).
    pub async fn fill_disk(&self, leave_bytes: u64) -> Result<()> {
        self.afflict(Affliction::Disk);
        let work = async {
            let free = self.disk_free_bytes().await?;
            if free > LARGEST_BALLAST_BYTES || self.file_system("%T").await? != "tmpfs" {
                return Err(anyhow::anyhow!(
                    "{} has no small disk, and the host's is not to be filled",
                    self.service
                )
                .into());
            }
            let output = format!("of={}", self.volume_path(BALLAST_FILE));
            let count = format!("count={}", free.saturating_sub(leave_bytes));
            let flags = ["bs=64K", "iflag=count_bytes", "oflag=append", "conv=notrunc"];
            let command = [&["dd", "if=/dev/zero", &output, &count][..], &flags].concat();
            // It fails if the node takes some of the space first, which is just as good.
            self.rig.sidecar().await?.exec(&command).await?;
            let left = self.disk_free_bytes().await?;
            confirm(left < free || left <= leave_bytes, "filling the disk", format!("{left} bytes are free"))
        };
        self.record(EventKind::Fault, format!("fill the disk to within {leave_bytes} bytes"), work).await
    }

    pub async fn free_disk(&self) -> Result<()> {
        let ballast = self.volume_path(BALLAST_FILE);
        self.record(EventKind::Heal, "free the disk", self.tool(&["rm", "-f", &ballast])).await.map(drop)
    }

    pub async fn disk_free_bytes(&self) -> Result<u64> {
        let numbers = self.file_system("%a %S").await?;
        let product: Result<u64, _> = numbers.split(' ').map(str::parse::<u64>).product();
        Ok(product.with_context(|| format!("reading free space from {numbers:?}"))?)
    }

    async fn file_system(&self, format: &str) -> Result<String> {
        Ok(self
            .tool(&["stat", "--file-system", "--format", format, &self.volume_path("")])
            .await?
            .trim()
            .to_owned())
    }

    /// Makes every write past the first 4 KiB of a file fail, until [`Node::mend_io`] or the next start.
    pub async fn break_io(&self) -> Result<()> {
        self.afflict(Affliction::Io);
        self.record(EventKind::Fault, "break I/O", self.limit_file_size(BROKEN_FILE_SIZE_BYTES)).await
    }

    pub async fn mend_io(&self) -> Result<()> {
        self.record(EventKind::Heal, "mend I/O", self.limit_file_size("unlimited")).await
    }

    /// Only the soft limit changes, so that raising it again takes no privilege.
    async fn limit_file_size(&self, limit: &str) -> Result<()> {
        let script = r#"prlimit --pid 1 --fsize="$0": && prlimit --pid 1 --fsize --output SOFT --noheadings"#;
        let now = self.rig.run_beside(self.service, &["sh", "-c", script, limit]).await?.checked()?;
        confirm(now.trim() == limit, "limiting the size of files", format!("the limit is {}", now.trim()))
    }

    fn afflict(&self, affliction: Affliction) {
        let mut state = self.rig.state();
        state.afflictions.insert((self.service, affliction));
        state.has_hurt_a_disk |= affliction != Affliction::Clock;
    }

    pub(crate) async fn heal_machine(&self) -> Result<()> {
        let had = |affliction| self.rig.state().afflictions.remove(&(self.service, affliction));
        if had(Affliction::Disk) {
            self.free_disk().await?;
        }
        if had(Affliction::Io) && self.is_running().await? {
            self.mend_io().await?;
        }
        if had(Affliction::Clock) && self.has_faketime().await? {
            self.skew_clock(0).await?;
        }
        Ok(())
    }
}
