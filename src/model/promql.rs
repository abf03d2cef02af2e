//! Finds the selectors in a query, such as `requests_total{code="500"}`, and how far back each of them looks.
//!
//! Whether a query is valid is for the server to say. A full parser would refuse the functions of later releases
//! and of other dialects, so this reads only what they all share.

use std::time::Duration;

/// The length assumed for a range or an offset that is computed. It is as far as Prometheus looks back for a sample.
const UNKNOWN_DURATION: Duration = Duration::from_secs(300);
/// The keywords that can be followed by a list of labels.
const GROUPINGS: [&str; 6] = ["by", "without", "on", "ignoring", "group_left", "group_right"];
/// Other words that are not the name of a metric. The last five exist only in VictoriaMetrics.
const KEYWORDS: [&str; 12] = [
    "and",
    "or",
    "unless",
    "bool",
    "atan2",
    "inf",
    "nan",
    "default",
    "if",
    "ifnot",
    "keep_metric_names",
    "limit",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    /// The selector as it was written, without a range or an offset.
    pub text: String,
    pub metric: Option<String>,
    pub matchers: Vec<Matcher>,
    /// `range` and `offset` include those of any subqueries around the selector.
    pub range: Duration,
    pub offset: Duration,
    /// It is evaluated at a fixed time, with `@`.
    pub is_pinned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Matcher {
    pub label: String,
    pub operator: String,
    pub value: String,
}

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    start: usize,
}

pub fn selectors(query: &str) -> Vec<Selector> {
    let tokens = tokens(query);
    let text = |index: usize| tokens.get(index).map_or("", |token| token.text);
    let closing = |from: usize, bracket: &str| {
        (from..tokens.len()).find(|index| text(*index) == bracket).unwrap_or(tokens.len() - 1)
    };
    let mut found: Vec<Selector> = Vec::new();
    // A range or an offset applies to the selectors from `operand` on: the last one, or all in the last parentheses.
    let (mut operand, mut open_parentheses, mut index) = (0, Vec::new(), 0);
    while index < tokens.len() {
        let (word, next) = (text(index).to_lowercase(), text(index + 1).to_lowercase());
        match word.as_str() {
            "(" => open_parentheses.push(found.len()),
            ")" => operand = open_parentheses.pop().unwrap_or(found.len()),
            "[" => {
                let end = closing(index, "]");
                let inside: String = (index + 1..end).map(text).collect();
                let range = duration(inside.split(':').next().unwrap_or_default());
                found[operand..].iter_mut().for_each(|it| it.range = it.range.saturating_add(range));
                index = end;
            }
            // A negative offset looks ahead.
            "offset" if next == "-" => {}
            "offset" => {
                found[operand..]
                    .iter_mut()
                    .for_each(|it| it.offset = it.offset.saturating_add(duration(&next)));
            }
            "@" if next == "start" || next == "end" => index = closing(index, ")"),
            "@" => found[operand..].iter_mut().for_each(|it| it.is_pinned = true),
            word if GROUPINGS.contains(&word) && next == "(" => index = closing(index, ")"),
            word if GROUPINGS.contains(&word) || KEYWORDS.contains(&word) && next != "{" => {}
            word if is_name(word) && ["(", "by", "without"].contains(&next.as_str()) => {}
            word if is_name(word) || word == "{" => {
                let end = if word == "{" || next == "{" { closing(index, "}") } else { index };
                operand = found.len();
                found.push(selector(query, &tokens[index..=end]));
                index = end;
            }
            _ => {}
        }
        index += 1;
    }
    found
}

fn selector(query: &str, tokens: &[Token<'_>]) -> Selector {
    let (first, last) = (tokens[0], tokens[tokens.len() - 1]);
    let mut selector = Selector {
        text: query[first.start..last.start + last.text.len()].into(),
        metric: is_name(first.text).then(|| first.text.into()),
        ..Selector::default()
    };
    for part in tokens.split(|token| ["{", ",", "}"].contains(&token.text)).skip(1) {
        match part {
            [name] => selector.metric = Some(unquoted(name.text)),
            [label, operator @ .., value] if operator.len() <= 2 => {
                let matcher = Matcher {
                    label: unquoted(label.text),
                    operator: operator.iter().map(|token| token.text).collect(),
                    value: unquoted(value.text),
                };
                match matcher.label == "__name__" && matcher.operator == "=" {
                    true => selector.metric = Some(matcher.value),
                    false => selector.matchers.push(matcher),
                }
            }
            _ => {}
        }
    }
    selector
}

/// Splits a query into names, numbers, strings and single signs, and drops white space and comments.
fn tokens(query: &str) -> Vec<Token<'_>> {
    let is_in_a_word = |letter: char| letter.is_alphanumeric() || "_:.".contains(letter);
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = query[start..].chars().next() {
        let rest = &query[start..];
        let length = match first {
            '#' => rest.find('\n'),
            '"' | '\'' | '`' => string_length(rest, first),
            _ if is_in_a_word(first) => rest.find(|letter| !is_in_a_word(letter)),
            _ => Some(first.len_utf8()),
        };
        let text = &rest[..length.unwrap_or(rest.len())];
        if first != '#' && !first.is_whitespace() {
            tokens.push(Token { text, start });
        }
        start += text.len();
    }
    tokens
}

fn string_length(text: &str, quote: char) -> Option<usize> {
    let mut letters = text.char_indices().skip(1);
    while let Some((position, letter)) = letters.next() {
        if letter == quote {
            return Some(position + 1);
        }
        if letter == '\\' && quote != '`' {
            letters.next();
        }
    }
    None
}

fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || "_:".contains(first))
}

fn unquoted(text: &str) -> String {
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    ['"', '\'', '`'].into_iter().find_map(inside).unwrap_or(text).into()
}

/// A number without a unit is in seconds.
fn duration(text: &str) -> Duration {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| humantime::parse_duration(text).ok()).unwrap_or(UNKNOWN_DURATION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_labels_keywords_strings_and_comments_are_no_selectors() {
        let query = r#"sum by (job) (a{b="}", c=~'\'x'}) / ON (job) group_left (team) SUM(job:d:rate5m) without (e)
            > bool 1e3 # f{g="h"}
            or label_replace({__name__="i"}, "j", "k", "l", `m\`) unless count offset -1m * Inf"#;
        let texts: Vec<String> = selectors(query).into_iter().map(|it| it.text).collect();
        assert_eq!(texts, [r#"a{b="}", c=~'\'x'}"#, "job:d:rate5m", r#"{__name__="i"}"#, "count"]);
    }

    #[test]
    fn a_subquery_adds_its_range_and_offset_to_every_selector_in_it() {
        let query =
            "max_over_time((rate(a[1m] offset 5s) + b)[1h30m:10s] offset 1m) + rate(c[90] @ end()) + d @ 17";
        let times = |it: Selector| (it.range.as_secs(), it.offset.as_secs(), it.is_pinned);
        assert_eq!(
            Vec::from_iter(selectors(query).into_iter().map(times)),
            [(5460, 65, false), (5400, 60, false), (90, 0, false), (0, 0, true)]
        );
    }

    #[test]
    fn a_metric_has_one_name_however_it_is_written() {
        for query in ["a.b{c!~'5..',}", r#"{"a.b", "c"!~"5.."}"#, "{c !~ `5..`, __name__='a.b'}"] {
            let Selector { metric, matchers, .. } = selectors(query).remove(0);
            let matcher = Matcher { label: "c".into(), operator: "!~".into(), value: "5..".into() };
            assert_eq!((metric.as_deref(), matchers), (Some("a.b"), vec![matcher]), "{query}");
        }
    }

    proptest::proptest! {
        #[test]
        fn each_selector_of_any_text_is_a_part_of_it(query in r#"([a1é(){}\[\]"'`\\#@:,=\n ]|by|offset|end){0,30}"#) {
            assert!(selectors(&query).iter().all(|selector| query.contains(&selector.text)));
        }
    }
}
