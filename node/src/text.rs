//! Makes text from outside the node safe to show.

use std::error::Error;

/// Whether a character could end a line, drive a terminal or reverse the reading direction.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with every unprintable character escaped.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// An error and its causes on one line, leaving out causes that a message above already quotes.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    // SQLite's code only repeats its message, in other words.
    let causes = causes.filter(|cause| !cause.is::<rusqlite::ffi::Error>());
    causes.map(ToString::to_string).fold(error.to_string(), |line, cause| {
        if line.contains(&cause) { line } else { format!("{line}: {cause}") }
    })
}

/// The name that a plain enum's variant has in JSON.
pub fn serde_name(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

/// The innermost cause is the one that an operator can act on, such as "Connection refused".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    anyhow::Chain::new(error).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_of_sqlite_is_said_once() {
        let twice = "CREATE TABLE once (n UNIQUE); INSERT INTO once VALUES (1), (1)";
        let error = rusqlite::Connection::open_in_memory().unwrap().execute_batch(twice).unwrap_err();
        assert_eq!(super::explain(&error), "UNIQUE constraint failed: once.n");
    }

    #[test]
    fn marks_of_direction_are_escaped_and_letters_are_not() {
        assert_eq!(
            super::printable("é\u{61c}\u{200e}\u{200f}\u{202e}ש"),
            r"é\u{61c}\u{200e}\u{200f}\u{202e}ש"
        );
    }
}
