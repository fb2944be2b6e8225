//! Makes text that quotes a node, a log or a file safe to show.

/// Escapes whatever could end a line, drive a terminal or change the reading direction.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let steers = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match steers || character.is_control() {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    #[test]
    fn separators_and_direction_marks_are_escaped_and_letters_are_not() {
        assert_eq!(super::printable("é\n\u{2028}\u{202e}\u{200f}א"), r"é\n\u{2028}\u{202e}\u{200f}א");
    }
}
