//! Values that must never be shown or stored, and their removal from text that may quote them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";
/// Hiding every `1` or `web` would make messages useless, and protect nothing.
const SHORTEST: usize = 4;

/// Clones share one list.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Vec<String>>>);

impl Secrets {
    /// Hides the value, each of its lines, and the form in which a parser would quote it.
    pub fn add(&self, value: &str) {
        let quoted = Value::from(value).to_string();
        let squeezed = value.split_whitespace().collect::<Vec<&str>>().join(" ");
        let forms =
            [value, &quoted[1..quoted.len() - 1], &squeezed].into_iter().chain(value.lines().map(str::trim));
        let mut list = self.list();
        list.extend(forms.filter(|form| form.chars().count() >= SHORTEST).map(String::from));
        // A secret that holds another must go first.
        list.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        list.dedup();
    }

    /// Stops hiding what is part of a public name, such as the job's.
    pub fn disclose(&self, names: &[String]) {
        self.list().retain(|secret| !names.iter().any(|name| name.contains(secret)));
    }

    pub fn hide(&self, text: &str) -> String {
        self.list().iter().fold(text.to_owned(), |text, secret| {
            let text = text.replace(secret, HIDDEN);
            text.split_inclusive('…').map(|piece| hide_cut(piece, secret)).collect()
        })
    }

    /// In every string of a document.
    pub fn hide_in(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in(field)),
            _ => {}
        }
    }

    fn list(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Long text is cut short with an ellipsis, perhaps in the middle of a secret.
fn hide_cut(piece: &str, secret: &str) -> String {
    let before = piece.strip_suffix('…').unwrap_or_default();
    let ends =
        secret.char_indices().skip(SHORTEST).map(|(end, _)| end).take_while(|end| *end <= before.len());
    let rest = ends.filter_map(|end| before.strip_suffix(&secret[..end])).last();
    rest.map_or_else(|| piece.into(), |rest| format!("{rest}{HIDDEN}…"))
}

#[test]
fn a_secret_is_hidden_whole_quoted_or_cut_short() {
    let secrets = Secrets::default();
    secrets.add("hunter\"2000");
    secrets.add("7");
    let text = r#"7: hunter"2000, "hunter\"2000", hunter"2…"#;
    assert_eq!(secrets.hide(text), r#"7: [hidden], "[hidden]", [hidden]…"#);
}
