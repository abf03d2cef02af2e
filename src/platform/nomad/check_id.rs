//! The ID under which Nomad registers a check in Consul, which is a hash of the check's definition.
//!
//! The ID is the only trace that a changed path or interval leaves in the catalog. Nomad does not promise how the ID is
//! made, so sluicegate uses it to recognise a check and never to require one.

use std::time::Duration;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{interpolate::Variables, spec::Check};

/// The IDs that this check could have, one for each hash function that Nomad has used. Empty if the definition has a
/// value that cannot be predicted.
pub fn check_ids(service_id: &str, check: &Check, variables: &Variables) -> Vec<String> {
    let Some(text) = hashed_text(service_id, check, variables) else { return Vec::new() };
    let digests = [hex::encode(Sha1::digest(&text)), hex::encode(Sha256::digest(&text))];
    digests.iter().map(|digest| ["_nomad-check-", digest].concat()).collect()
}

fn hashed_text(service_id: &str, check: &Check, variables: &Variables) -> Option<String> {
    let expand = |text: &str| variables.expand(text).exact().map(String::from);
    let mut text = service_id.to_owned();
    for field in
        [&check.name, &check.kind, &check.command, &check.args.concat(), &check.path, &check.protocol]
    {
        text += &expand(field)?;
    }
    text += &(expand(&check.port_label)? + &go_duration(check.interval) + &go_duration(check.timeout));
    text += &(expand(&check.method)? + &check.body + &check.on_update + &expand(&check.notes)?);
    text += if check.tls_skip_verify { "true" } else { "" };
    text += &check.tls_server_name;
    let headers = check.header.iter().map(|(name, values)| expand(&(name.clone() + &values.concat())));
    let mut headers: Vec<String> = headers.collect::<Option<_>>()?;
    headers.sort();
    text += &(headers.concat() + &check.address_mode + &expand(&check.grpc_service)?);
    text += if check.grpc_use_tls { "true" } else { "" };
    let counts = [
        ("success", check.success_before_passing),
        ("failures", check.failures_before_critical),
        ("failures-before-warning", check.failures_before_warning),
    ];
    text.extend(counts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}:{count}")));
    Some(text)
}

/// Formats a duration as Go does. Units below a second are left out, since Nomad allows no such interval or timeout.
fn go_duration(nanoseconds: u64) -> String {
    let time = Duration::from_nanos(nanoseconds);
    let (hours, minutes) = (time.as_secs() / 3600, time.as_secs() / 60 % 60);
    let seconds = format!("{}.{:09}", time.as_secs() % 60, time.subsec_nanos());
    let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
    match (hours, minutes) {
        (0, 0) => format!("{seconds}s"),
        (0, _) => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[test]
fn durations_are_written_as_go_writes_them() {
    let written =
        [10_000, 1_500, 240_000, 3_601_000].map(|milliseconds| go_duration(milliseconds * 1_000_000));
    assert_eq!(written, ["10s", "1.5s", "4m0s", "1h0m1s"]);
}
