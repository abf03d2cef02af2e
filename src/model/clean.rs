//! Makes text from jobs, checks and logs safe to show.

use super::Secrets;

/// Turns text into one line, without control sequences or characters that reorder text.
pub fn plain(text: &str) -> String {
    let stripped = anstream::adapter::strip_str(text).to_string();
    let reorders =
        |c: char| matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spaced = stripped.chars().map(|c| if c.is_ascii_whitespace() { ' ' } else { c });
    spaced.filter(|c| !c.is_control() && !reorders(*c)).collect()
}

/// Cleans one of sluicegate's own messages, which may quote a secret. Secrets are hidden both before and after the
/// cleaning, since a control sequence can split one.
pub fn prose(text: &str, secrets: &Secrets) -> String {
    secrets.hide_in_message(&plain(&secrets.hide_in_message(text)))
}

/// Like `prose`, for text that sluicegate did not write, such as a line from a task's log.
pub fn quotation(text: &str, secrets: &Secrets) -> String {
    secrets.hide(&plain(&secrets.hide(text)))
}

/// Cuts text after `longest` characters, and adds an ellipsis. `Secrets` relies on the ellipsis to recognise a secret
/// that was cut.
pub fn shorten(text: &str, longest: usize) -> String {
    text.char_indices().nth(longest).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Like `shorten`, but first replaces every run of white space with one space.
pub fn excerpt(text: &str, longest: usize) -> String {
    shorten(&text.split_whitespace().collect::<Vec<&str>>().join(" "), longest)
}

#[test]
fn control_sequences_are_removed() {
    let hostile = "a\x1b[2J\x1b[31mb\x1b]0;title\x07c\r\n::error::d\u{9b}\u{202e}e\x08";
    assert_eq!(plain(hostile), "abc  ::error::de");
}
