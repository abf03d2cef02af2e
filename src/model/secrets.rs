//! Values that must never be shown or stored, and their removal from text that may quote them.
//!
//! Text from a server, a task, a check or a hook goes through `hide` where it enters. Every message then goes through
//! `hide_in_message` as it leaves, which is a second line of defence.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    fmt,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";
/// Values shorter than this are not hidden. Hiding every `1` or `web` would make messages useless, and protect nothing.
const SHORTEST: usize = 4;
/// The lengths from which a value is too long to be part of a word by chance. The first is for a value of letters only,
/// and the second for any other.
const NO_WORD: (usize, usize) = (20, 8);

/// The secrets, longest first, since one secret can contain another.
type List = BTreeSet<(Reverse<usize>, String)>;

/// The values to hide. Clones share one list.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<List>>);

impl Secrets {
    /// Hides the value, each of its lines, and the form in which a parser would quote it.
    pub fn add(&self, value: &str) {
        let quoted = Value::from(value).to_string();
        let squeezed = value.split_whitespace().collect::<Vec<&str>>().join(" ");
        let forms =
            [value, &quoted[1..quoted.len() - 1], &squeezed].into_iter().chain(value.lines().map(str::trim));
        let forms = forms.filter(|form| form.chars().count() >= SHORTEST);
        self.list().extend(forms.map(|form| (Reverse(form.len()), form.into())));
    }

    /// Stops hiding any value that is part of one of these public names, such as the job's name.
    pub fn disclose(&self, names: &[String]) {
        self.list().retain(|(_, secret)| !names.iter().any(|name| name.contains(secret)));
    }

    /// Hides secrets in text that sluicegate did not write.
    pub fn hide(&self, text: &str) -> String {
        self.hide_each(text, hide_one)
    }

    /// Hides secrets in one of sluicegate's own messages. A secret such as `failed` could also be a word of the
    /// message, so a secret of plain words is hidden only inside quotation marks.
    pub fn hide_in_message(&self, text: &str) -> String {
        self.hide_each(text, |text, secret| {
            if !is_plain_words(secret) {
                return hide_one(text, secret);
            }
            let is_quoted = [false, true].into_iter().cycle();
            let hide = |(part, is_quoted): (&str, bool)| {
                if is_quoted { hide_one(part, secret) } else { part.into() }
            };
            text.split_inclusive('"').zip(is_quoted).map(hide).collect()
        })
    }

    /// Hides secrets in every string of a JSON document. A string without a space is taken for a name from a job, and
    /// any other for a message.
    pub fn hide_in(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.contains(' ') => *text = self.hide_in_message(text),
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in(field)),
            _ => {}
        }
    }

    fn hide_each(&self, text: &str, hide: impl Fn(&str, &str) -> String) -> String {
        let mut text = text.to_owned();
        for (_, secret) in self.list().iter() {
            text = if text.contains(secret) || text.contains('…') { hide(&text, secret) } else { text };
        }
        text
    }

    fn list(&self) -> MutexGuard<'_, List> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

fn is_plain_words(secret: &str) -> bool {
    let mut rest = secret.strip_prefix(char::is_uppercase).unwrap_or(secret).chars();
    secret.len() < NO_WORD.0 && rest.all(|c| c.is_ascii_lowercase() || c == ' ' || c == '-')
}

fn hide_one(text: &str, secret: &str) -> String {
    hide_whole(text, secret).split_inclusive('…').map(|piece| hide_cut(piece, secret)).collect()
}

fn hide_whole(text: &str, secret: &str) -> String {
    let (mut hidden, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let is_a_mark = text[..start + secret.len()].ends_with("[hidden")
            && text[start + secret.len()..].starts_with(']');
        if !is_part_of_a_word(text, start..start + secret.len()) && !is_a_mark {
            hidden.extend([&text[copied..start], HIDDEN]);
            copied = start + secret.len();
        }
    }
    hidden + &text[copied..]
}

fn is_part_of_a_word(text: &str, found: Range<usize>) -> bool {
    let (before, secret, after) = (&text[..found.start], &text[found.clone()], &text[found.end..]);
    let joins = |left: &str, right: &str| {
        left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphanumeric)
    };
    let longest = if secret.chars().all(char::is_alphabetic) { NO_WORD.0 } else { NO_WORD.1 };
    // The letter in `\n` and the digits in `%3D` are no word.
    let follows_escape =
        before.chars().rev().nth(1) == Some('\\') || before.chars().rev().nth(2) == Some('%');
    secret.len() < longest && (joins(before, secret) && !follows_escape || joins(secret, after))
}

/// Hides the start of a secret just before an ellipsis, since long text may have been cut in the middle of a secret.
fn hide_cut(piece: &str, secret: &str) -> String {
    let before = piece.strip_suffix('…').unwrap_or_default();
    let ends =
        secret.char_indices().skip(SHORTEST).map(|(end, _)| end).take_while(|end| *end <= before.len());
    let rest = ends.filter_map(|end| before.strip_suffix(&secret[..end])).last();
    rest.map_or_else(|| piece.into(), |rest| format!("{rest}{HIDDEN}…"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(values: &[&str]) -> Secrets {
        let secrets = Secrets::default();
        values.iter().for_each(|value| secrets.add(value));
        secrets
    }

    #[test]
    fn a_secret_is_hidden_whole_quoted_or_cut_short() {
        let text = r#"7: hunter"2000, "hunter\"2000", hunter"2…"#;
        assert_eq!(secrets(&["hunter\"2000", "7"]).hide(text), r#"7: [hidden], "[hidden]", [hidden]…"#);
    }

    #[test]
    fn a_value_that_could_be_part_of_a_word_is_hidden_only_on_its_own() {
        let text = r"prod product reprod prod_1 a\nprod a%3Dprod xhunter2000x hidden";
        let expected = r"[hidden] product reprod [hidden]_1 a\n[hidden] a%3D[hidden] x[hidden]x [hidden]";
        assert_eq!(secrets(&["prod", "hunter2000", "hidden"]).hide(text), expected);
    }

    #[test]
    fn what_is_hidden_twice_stays_readable() {
        let secrets = secrets(&["hidden", "prod"]);
        assert_eq!(secrets.hide(&secrets.hide("prod is hidden")), "[hidden] is [hidden]");
    }

    #[test]
    fn a_word_is_hidden_where_it_is_quoted_and_not_where_it_is_ours() {
        let secrets = secrets(&["catalog", "deadline", "Tr0ub4dor"]);
        let message = "\"catalog\" is not in the catalog; a1 missed its healthy deadline of 1s: Tr0ub4dor";
        assert_eq!(
            secrets.hide_in_message(message),
            "\"[hidden]\" is not in the catalog; a1 missed its healthy deadline of 1s: [hidden]"
        );
        assert!(!secrets.hide(message).contains("catalog"));
    }
}
