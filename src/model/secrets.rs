//! Values that must never be shown or stored, and their removal from text that may quote them.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";
/// Hiding every `1` or `web` would make messages useless, and protect nothing.
const SHORTEST: usize = 4;
/// From these lengths on, a value is not part of a word by chance: one of letters, and any other.
const NO_WORD: (usize, usize) = (20, 8);
/// The fixed parts of our own messages, one a line. build.rs finds them.
const PHRASES: &str = include_str!(concat!(env!("OUT_DIR"), "/phrases.txt"));

/// Longest first, since one secret can hold another.
type List = BTreeSet<(Reverse<usize>, String)>;

/// Clones share one list.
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

    /// Stops hiding what is part of a public name, such as the job's.
    pub fn disclose(&self, names: &[String]) {
        self.list().retain(|(_, secret)| !names.iter().any(|name| name.contains(secret)));
    }

    /// For text that is all someone else's.
    pub fn hide(&self, text: &str) -> String {
        self.hide_except(text, HIDDEN)
    }

    /// For a message of ours, which may quote such text.
    pub fn hide_in_message(&self, text: &str) -> String {
        self.hide_except(text, PHRASES)
    }

    /// In every string of a document.
    pub fn hide_in(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide_in_message(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in(field)),
            _ => {}
        }
    }

    fn hide_except(&self, text: &str, phrases: &str) -> String {
        let mut text = text.to_owned();
        for (_, secret) in self.list().iter() {
            if text.contains(secret) {
                text = hide_whole(&text, secret, phrases);
            }
            if text.contains('…') {
                text = text.split_inclusive('…').map(|piece| hide_cut(piece, secret)).collect();
            }
        }
        text
    }

    fn list(&self) -> MutexGuard<'_, List> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hide_whole(text: &str, secret: &str, phrases: &str) -> String {
    let ours: Vec<(&str, usize)> = phrases
        .lines()
        .flat_map(|phrase| phrase.match_indices(secret).map(move |(at, _)| (phrase, at)))
        .collect();
    let is_ours = |start: usize| {
        ours.iter().any(|(phrase, at)| {
            start
                .checked_sub(*at)
                .and_then(|from| text.get(from..))
                .is_some_and(|rest| rest.starts_with(phrase))
        })
    };
    let (mut hidden, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        if !is_part_of_a_word(text, start..start + secret.len()) && !is_ours(start) {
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

/// Long text is cut short with an ellipsis, perhaps in the middle of a secret.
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
    fn a_word_is_hidden_where_it_is_quoted_and_not_where_it_is_ours() {
        let secrets = secrets(&["catalog", "deadline"]);
        let message =
            "\"catalog\" is not in the catalog; a1 missed its healthy deadline of 1s: no deadline here";
        assert_eq!(
            secrets.hide_in_message(message),
            "\"[hidden]\" is not in the catalog; a1 missed its healthy deadline of 1s: no [hidden] here"
        );
        assert!(!secrets.hide(message).contains("catalog"));
    }
}
