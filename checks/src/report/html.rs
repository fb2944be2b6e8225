//! The report as one page that loads nothing and runs nothing. The template engine escapes every value.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::json;

use super::manifest::Manifest;
use super::timeline::Chart;
use super::{HTML_FILE, Report};

const TEMPLATE: &str = include_str!("page.html");

pub fn render(report: &Report, folder: &Path, manifest: &Manifest) -> Result<String> {
    let own_trials = || report.checks.iter().filter_map(|check| check.trial.as_ref());
    let all_trials =
        own_trials().chain(report.checks.iter().filter_map(|check| check.control.trial.as_ref()));
    let files: BTreeMap<_, Vec<_>> = all_trials
        .filter_map(|trial| trial.evidence.as_deref())
        .map(|path| (path, manifest.files_in(path).filter_map(|file| file.file_name()?.to_str()).collect()))
        .collect();
    let charts: BTreeMap<_, _> = own_trials()
        .filter_map(|trial| trial.evidence.as_deref())
        .map(|path| (path, Chart::read(&folder.join(path))))
        .collect();

    let (word, sentence) = report.headline();
    let time = |time: jiff::Timestamp| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
    let page = json!({
        "report": report,
        "word": word,
        "sentence": sentence,
        "started": time(report.started),
        "finished": report.finished.map(time),
        "digest": manifest.digest(),
        "files": files,
        "charts": charts,
    });
    // The name's ending turns escaping on.
    Ok(Environment::new().render_named_str(HTML_FILE, TEMPLATE, Serde(page))?)
}
