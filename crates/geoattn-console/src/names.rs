//! Names from users' files, kept as mere text in a terminal or a spreadsheet.

/// The most characters of a name that a report shows.
const LONGEST: usize = 60;

/// Whether a character would move the cursor, or turn the rest of the line around.
pub fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with its control characters spelt out.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|character| if is_control(character) { character.escape_default().to_string() } else { character.into() })
        .collect()
}

/// A name that is [`printable`], and short enough for a column.
pub fn shortened(name: &str) -> String {
    let name = printable(name);
    name.char_indices().nth(LONGEST).map_or(name.clone(), |(end, _)| format!("{}…", &name[..end]))
}

/// A field of a CSV file, in quotes. An apostrophe keeps a spreadsheet from taking it for a formula.
pub fn field(text: &str) -> String {
    let first = text.chars().find(|&character| !character.is_whitespace() && !is_control(character));
    let guard = if first.is_some_and(|character| "=+-@＝＋－＠".contains(character)) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_act_is_changed() {
        assert_eq!(printable("chaise d'été \"椅\"\x1b[2J\n\u{202e}"), r#"chaise d'été "椅"\u{1b}[2J\n\u{202e}"#);
        assert_eq!(shortened(&"é".repeat(70_000)), "é".repeat(60) + "…");
        assert_eq!(["a-b", "\t\0@a", "＝1", "a,\"b"].map(field), ["\"a-b\"", "\"'\t\0@a\"", "\"'＝1\"", "\"a,\"\"b\""]);
    }
}
