//! The report as lines in a terminal.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::{HTML_FILE, Report, Trial};
use crate::catalogue;
use crate::check::Mode;
use crate::verdict::printable;

const CONTROL_MARK: &str = " (control)";

/// Lines on stdout and, if stderr is a terminal, a bar under them that names what is running.
pub struct Progress {
    bar: ProgressBar,
    running: Mutex<Vec<String>>,
}

impl Progress {
    pub fn new(trials: usize) -> Self {
        let style = ProgressStyle::with_template("{elapsed_precise} {bar:20} {pos}/{len} {wide_msg}");
        let bar = ProgressBar::new(trials as u64).with_style(style.expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(500));
        Self { bar, running: Mutex::default() }
    }

    /// A closed pipe or terminal must not end a run that has rigs to remove and a report to write.
    pub fn say(&self, line: &str) {
        let _ = self.bar.suspend(|| writeln!(std::io::stdout(), "{line}"));
    }

    pub fn begin(&self, name: &str, mode: Mode) {
        let mut running = self.running.lock();
        running.push(label(name, mode));
        self.bar.set_message(running.join(", "));
    }

    pub fn end(&self, name: &str, mode: Mode, trial: &Trial) {
        let mut running = self.running.lock();
        running.retain(|other| *other != label(name, mode));
        self.bar.set_message(running.join(", "));
        self.bar.inc(1);
        let (done, all) = (self.bar.position(), self.bar.length().unwrap_or_default());
        self.say(&format!("[{done:2}/{all}] {}", trial_line(name, mode, trial)));
    }

    pub fn close(&self) {
        self.bar.finish_and_clear();
    }
}

fn label(name: &str, mode: Mode) -> String {
    if mode.is_control() { format!("{name}{CONTROL_MARK}") } else { name.to_owned() }
}

fn trial_line(name: &str, mode: Mode, trial: &Trial) -> String {
    let (label, width) = (label(name, mode), catalogue::name_width() + CONTROL_MARK.len());
    format!("{}  {label:width$} {:5.1} s  {}", trial.finding.verdict, trial.seconds, trial.finding)
}

pub fn summary(report: &Report, folder: &Path) -> String {
    let (word, sentence) = report.headline();
    let seconds = report.finished.unwrap_or(report.started).duration_since(report.started).as_secs_f64();
    format!(
        "\n{word}: {}\nReport: {} ({seconds:.0} s)",
        printable(&sentence),
        folder.join(HTML_FILE).display()
    )
}
