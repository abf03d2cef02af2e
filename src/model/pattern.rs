//! Text with parts that cannot be known in advance.

use std::fmt;

/// Known pieces of text, with an unknown part between each two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(Vec<String>);

impl Pattern {
    pub fn unknown() -> Self {
        Self(vec![String::new(); 2])
    }

    pub fn then(mut self, next: impl Into<Self>) -> Self {
        let mut pieces = next.into().0.into_iter();
        if let (Some(last), Some(first)) = (self.0.last_mut(), pieces.next()) {
            last.reserve_exact(first.len());
            last.push_str(&first);
        }
        self.0.extend(pieces);
        self
    }

    /// The text, if all of it is known.
    pub fn exact(&self) -> Option<&str> {
        match &self.0[..] {
            [text] => Some(text),
            _ => None,
        }
    }

    /// The known text before the first unknown part. Every text that matches begins with it.
    pub fn prefix(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.exact() == Some(text) };
        let between = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
        between.is_some_and(|between| {
            middle.iter().try_fold(between, |rest, piece| Some(rest.split_once(piece.as_str())?.1)).is_some()
        })
    }
}

impl Default for Pattern {
    fn default() -> Self {
        "".into()
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self(vec![text.to_owned()])
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("*"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unknown_parts_are_free() {
        let pattern =
            Pattern::from("a-").then(Pattern::unknown()).then("-b-").then(Pattern::unknown()).then("-a");
        assert!(pattern.matches("a-x-b-y-a"));
        assert!(pattern.matches("a--b--a"));
        assert!(!pattern.matches("a-b-a"), "pieces may not overlap");
        assert!(!pattern.matches("a-x-b-y-a-proxy"));
    }

    #[test]
    fn a_star_in_known_text_is_just_a_star() {
        assert!(!Pattern::from("a*").matches("ab"));
        assert_eq!(Pattern::from("a").then("*").exact(), Some("a*"));
    }
}
