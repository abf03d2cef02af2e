//! The user's own headers for Prometheus, such as Mimir's `X-Scope-OrgID`. Any value may be a secret, and so may a line
//! that does not parse as a header, so errors quote neither.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::model::{Error, Result, Secrets};

/// Each line is `NAME=VALUE` or `NAME: VALUE`. The values are added to `secrets`.
pub fn parse(texts: &[String], secrets: &Secrets) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    let lines = texts.iter().flat_map(|text| text.lines()).filter(|line| !line.trim().is_empty());
    for (index, line) in lines.enumerate() {
        let refusal = |why: &str| {
            Error::usage(format!("--prometheus-header number {} {why}", index + 1))
                .hint("give each header once, as in --prometheus-header X-Scope-OrgID=my-tenant")
        };
        let (name, text) = line.split_once(['=', ':']).ok_or_else(|| refusal("is not NAME=VALUE"))?;
        let name: HeaderName =
            name.trim().parse().map_err(|_| refusal("does not begin with a header's name"))?;
        let text = text.trim();
        if text.is_empty() {
            return Err(refusal("has no value"));
        }
        let mut value =
            HeaderValue::from_str(text).map_err(|_| refusal("has a control character in its value"))?;
        value.set_sensitive(true);
        if headers.insert(name, value).is_some() {
            return Err(refusal("has the name of an earlier one"));
        }
        // A server may quote the token without the `Bearer` before it.
        secrets.add(text);
        text.split_whitespace().skip(1).for_each(|word| secrets.add(word));
    }
    Ok(headers)
}

#[test]
fn a_header_has_two_forms_and_a_bad_one_is_refused_without_being_quoted() {
    let secrets = Secrets::default();
    let parsed = |texts: &[&str]| parse(&Vec::from_iter(texts.iter().map(|it| it.to_string())), &secrets);
    let headers = parsed(&["X-Scope-OrgID=a|b\r\n\r\nKey: Token abcd==\n", "Other=c:d"]).unwrap();
    assert_eq!(
        [&headers["x-scope-orgid"], &headers["key"], &headers["other"]],
        ["a|b", "Token abcd==", "c:d"]
    );
    assert_eq!(secrets.hide("abcd== is unknown"), "[hidden] is unknown");
    for (text, why) in [
        ("hunter2", "is not NAME=VALUE"),
        ("Bearer hunter2=", "does not begin with a header's name"),
        ("hunter2=", "has no value"),
        ("Key=hunter2\u{7}", "has a control character in its value"),
        ("FIRST=hunter2", "has the name of an earlier one"),
    ] {
        let error = parsed(&["First=1", text]).unwrap_err();
        assert_eq!(error.message, format!("--prometheus-header number 2 {why}"));
    }
}
