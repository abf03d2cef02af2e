//! What is said of a restart or a drain before it begins.

use super::*;
use crate::lifecycle::maintenance::outline;

#[test]
fn a_dry_run_names_the_instances_the_manner_and_the_batches() {
    let restart = Purpose::restart(false);
    let drain = Purpose::Drain { node: "n1".into(), node_id: "n1".into() };
    let words = |purpose: &Purpose, in_place, instances: &[&str], groups: &[&str], extra| {
        let maintenance = Maintenance {
            instances: instances.iter().copied().map(id).collect(),
            groups: groups.iter().map(|group| (group.to_string(), Batches { size: 2, count: 4 })).collect(),
            in_place,
            ..Maintenance::by_platform(purpose.clone())
        };
        outline(
            "web",
            &maintenance,
            &[("g".into(), TemporaryValues { extra, ..Default::default() })].into_iter().collect(),
            false,
        )
    };
    assert_eq!(
        words(&restart, true, &["a"], &["g"], 0),
        "1 instance of web would be restarted in place, 2 at a time"
    );
    assert_eq!(
        words(&restart, false, &["a", "b"], &["g"], 1),
        "2 instances of web would be replaced, 2 at a time, in a version with 1 extra instance"
    );
    assert_eq!(
        words(&drain, false, &["a", "b"], &["g", "h"], 0),
        "2 instances of web would be moved to another node, 2 of group \"g\" and 2 of group \"h\" at a time"
    );
    assert!(words(&drain, false, &[], &["g"], 0).starts_with("the last move of web has failed"));
}
