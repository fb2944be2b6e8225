//! The report as one page that loads nothing and runs nothing. The template engine escapes every value.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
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
    fill(TEMPLATE, page)
}

fn fill(template: &str, page: serde_json::Value) -> Result<String> {
    let mut engine = Environment::new();
    // By default a name that the data lacks is left blank, and someone signs this page.
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's ending turns escaping on.
    Ok(engine.render_named_str(HTML_FILE, template, Serde(page))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_data_lacks_is_an_error_and_not_a_blank() {
        for template in ["{{ report.verdcit }}", "{% if report.verdcit %}refused{% endif %}"] {
            assert!(fill(template, json!({"report": {"verdict": "rejected"}})).is_err(), "{template}");
        }
    }
}
