//! The registry in words, for `localdb-gate list` and `explain` and for the docs.

use crate::check::Entry;
use crate::registry::CHECKS;

pub fn list() -> String {
    let width = name_width();
    CHECKS.iter().map(|check| format!("{:width$}  {}\n", check.name, promise(check))).collect()
}

pub fn name_width() -> usize {
    CHECKS.iter().map(|check| check.name.len()).max().unwrap_or_default()
}

pub fn explain(check: &Entry) -> String {
    let (Entry { name, method, .. }, promise) = (check, promise(check));
    format!("{name}\n\nPromise: {promise}\n\nMethod: {method}\n\nControl: {}\n", control(check))
}

/// The part of `docs/checks.md` that describes each check.
pub fn markdown() -> String {
    let section = |check: &Entry| {
        let (Entry { name, method, .. }, promise) = (check, promise(check));
        format!("### `{name}`\n\n{promise}\n\n- **Method.** {method}\n- **Control.** {}\n", control(check))
    };
    CHECKS.iter().map(section).collect::<Vec<_>>().join("\n")
}

fn promise(check: &Entry) -> String {
    let input = match (check.needs(), check.input) {
        (Some(input), _) => format!(" Runs with `{}`.", input.flag()),
        (None, Some(input)) => format!(" Uses `{}`, if given.", input.flag()),
        (None, None) => String::new(),
    };
    format!("{}{input}", check.promise)
}

fn control(check: &Entry) -> String {
    format!("{} The judge must fail on \"{}\".", check.control.sabotage, check.control.breaks)
}
