//! Takes options that the driver does not know out of a connection string, in either of its two forms.

use percent_encoding::percent_decode_str;

/// The connection string without the named options, and their values. `None` if it is malformed.
pub fn take<const N: usize>(text: &str, names: [&str; N]) -> Option<(String, [Option<String>; N])> {
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let (base, options, separator) = match text.rsplit_once('?') {
        _ if !is_url => (String::new(), pairs(text)?, " "),
        Some((base, query)) => (format!("{base}?"), query.split('&').map(parameter).collect(), "&"),
        None => (text.to_owned(), Vec::new(), "&"),
    };
    let mut values = [const { None }; N];
    let mut others = Vec::new();
    for Pair { typed, name, value } in options {
        match names.iter().position(|wanted| *wanted == name) {
            Some(index) => values[index] = Some(value),
            None => others.push(typed),
        }
    }
    Some((base + &others.join(separator), values))
}

struct Pair<'a> {
    typed: &'a str,
    name: String,
    value: String,
}

fn parameter(typed: &str) -> Pair<'_> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = typed.split_once('=').unwrap_or_default();
    Pair { typed, name: decode(name), value: decode(value) }
}

fn pairs(mut text: &str) -> Option<Vec<Pair<'_>>> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let (name, rest) = text.split_once('=')?;
        let (value, rest) = value(rest.trim_start())?;
        pairs.push(Pair { typed: &text[..text.len() - rest.len()], name: name.trim().into(), value });
        text = rest;
    }
    Some(pairs)
}

/// A value ends at its closing quote, or else at white space, and a backslash escapes. Also returns what follows.
fn value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let (mut characters, mut value) = (text[usize::from(is_quoted)..].chars(), String::new());
    loop {
        match characters.next() {
            None if is_quoted => return None,
            None => break,
            Some('\\') => value.extend(characters.next()),
            Some('\'') if is_quoted => break,
            Some(character) if character.is_whitespace() && !is_quoted => break,
            Some(character) => value.push(character),
        }
    }
    Some((value, characters.as_str()))
}
