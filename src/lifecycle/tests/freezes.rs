//! Which freezes an `unfreeze` lifts.

use super::*;
use crate::lifecycle::lifted_by;

fn scope(target: &str, region: Option<&str>) -> FreezeScope {
    FreezeScope::of(target, None, region).unwrap()
}

#[test]
fn it_lifts_those_of_its_own_name_and_tells_of_others_that_still_cover_the_target() {
    let freeze =
        |(reason, scope): (&str, FreezeScope)| Freeze { scope, reason: reason.into(), ..Freeze::default() };
    let all = [
        ("web", scope("web", None)),
        ("web in eu", scope("web", Some("eu"))),
        ("api", scope("api", None)),
        ("w*", scope("w*", None)),
    ]
    .map(freeze);
    let reasons =
        |freezes: Vec<&Freeze>| Vec::from_iter(freezes.iter().map(|it| it.reason.as_str())).join(", ");
    let lift = |scope: FreezeScope| lifted_by(&scope, &all).map(|(lifted, left)| [lifted, left].map(reasons));

    assert_eq!(lift(scope("web", None)).unwrap(), ["web, web in eu", "w*"]);
    assert_eq!(lift(scope("web", Some("eu"))).unwrap(), ["web in eu", "web, w*"]);
    assert_eq!(lift(FreezeScope::all()).unwrap(), ["web, web in eu, api, w*", ""]);
    assert_eq!(lift(scope("db", None)).unwrap(), ["", ""]);
    assert!(lift(scope("worker", None)).unwrap_err().message.contains("has no freeze of its own"));
}
