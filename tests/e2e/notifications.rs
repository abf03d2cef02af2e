//! A supervisor's webhooks.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use crate::support::*;

fn bodies(server: &Relay) -> Value {
    server.requests().iter().map(|request| serde_json::from_slice::<Value>(&request.body).unwrap()).collect()
}

#[test]
fn webhooks_are_retried_in_order_and_one_that_hangs_delays_nothing() {
    let case = Case::shared();
    let calls = AtomicUsize::new(0);
    let flaky = Relay::start(move |_| (calls.fetch_add(1, SeqCst) > 0).then(|| Reply::new(200, ""))).unwrap();
    let slack = Relay::start(|_| Some(Reply::new(200, "ok"))).unwrap();
    let hanging = Relay::start(|_| {
        loop {
            std::thread::park()
        }
    })
    .unwrap();
    let flags = [
        "--notify",
        &hanging.address,
        "--notify",
        &format!("{}/s3cr3t", flaky.address),
        "--notify-slack",
        &slack.address,
    ];
    let mut supervisor = case.supervise().args(&flags).args(&["--notify-after", "2s"]).serving();

    case.submit(&case.job(1).count(1).manual().sick());
    eventually("word of the hold", || bodies(&slack).to_string().contains("is held"));
    case.nth(1);
    case.command("approve").by("ops").args(&["--reason", "<!channel> & @here"]).exits(0);
    supervisor.says("is rolled out");
    eventually("every message", || flaky.requests().len() == 5 && slack.requests().len() == 4);

    assert_eq!(each(&bodies(&flaky), "event"), ["started", "started", "held", "override", "finished"]);
    bodies(&flaky).as_array().unwrap().iter().for_each(|event| assert_follows("events", event));
    let text = bodies(&slack)[2]["text"].as_str().unwrap().to_owned();
    assert!(text.ends_with("approved by ops: &lt;!channel&gt; &amp; @\u{200b}here"), "{text}");
    assert!(!supervisor.says("will be tried again").printed().contains("s3cr3t"));
    case.supervise().args(&["--notify", "mail root"]).exits(64).said("takes a URL");
}

/// A relay stands in for Slack, with its answer for a channel that is gone.
#[test]
fn a_message_that_is_refused_is_not_sent_again_and_one_that_meets_trouble_is() {
    let case = Case::shared();
    let slack = Relay::start(|_| Some(Reply::new(410, "channel_is_archived"))).unwrap();
    let statuses = Mutex::new(vec![503, 429, 408]);
    let busy =
        Relay::start(move |_| Some(Reply::new(statuses.lock().unwrap().pop().unwrap_or(200), ""))).unwrap();
    let mut supervisor =
        case.supervise().args(&["--notify-slack", &slack.address, "--notify", &busy.address]).serving();
    case.submit(&case.job(1).count(1).manual());
    supervisor.says_times("is not sent again: 127.0.0.1 answered 410: channel_is_archived", 2);
    eventually("both messages", || busy.requests().len() == 5);
    assert_eq!(each(&bodies(&busy), "event"), ["started", "started", "started", "started", "finished"]);
    assert_eq!(slack.requests().len(), 2);
}

#[test]
fn a_webhook_is_left_alone_for_as_long_as_it_asks() {
    let case = Case::shared();
    let webhook = |is_date: bool| {
        let (times, until) = (Arc::new(Mutex::new(Vec::new())), |time| {
            jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&time)
        });
        let calls = times.clone();
        let server = Relay::start(move |_| {
            let (now, mut calls) = (jiff::Timestamp::now(), calls.lock().unwrap());
            calls.push(now);
            let wait = if is_date { until(now + Duration::from_secs(4)).unwrap() } else { "3".into() };
            Some(if calls.len() == 1 {
                Reply::new(429, "").with_header("retry-after", wait)
            } else {
                Reply::new(200, "")
            })
        });
        (server.unwrap(), times)
    };
    let webhooks = [webhook(false), webhook(true)];
    let _supervisor = case
        .supervise()
        .args(&["--notify", &webhooks[0].0.address, "--notify", &webhooks[1].0.address])
        .serving();
    case.submit(&case.job(1).count(1).manual().sick());
    for (_, times) in &webhooks {
        eventually("a second try", || times.lock().unwrap().len() > 1);
        let times = times.lock().unwrap();
        assert!(times[1].duration_since(times[0]).as_secs_f64() > 2.9, "{times:?}");
    }
}

#[test]
fn who_started_a_rollout_and_why_is_in_its_events_messages_and_history() {
    let case = Case::shared();
    let run = case.run(&case.job(1).count(1)).args(&[
        "--detach",
        "--output",
        "json",
        "--label",
        "ticket=412",
        "--reason",
        "the fix",
    ]);
    let github = [
        ("ACTOR", "ana"),
        ("SHA", "c0ffee"),
        ("SERVER_URL", "https://git.example"),
        ("REPOSITORY", "a/b"),
        ("RUN_ID", "7"),
    ];
    let ended =
        github.iter().fold(run, |run, (name, value)| run.env(&format!("GITHUB_{name}"), value)).exits(0);
    let labels =
        json!({"commit": "c0ffee", "pipeline": "https://git.example/a/b/actions/runs/7", "ticket": "412"});
    assert_eq!([&ended.events("started")[0]["labels"], &ended.events("finished")[0]["labels"]], [&labels; 2]);

    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let _supervisor = case
        .supervise()
        .args(&["--notify", &webhook.address, "--public-url", "https://gate.example"])
        .serving();
    eventually("both messages", || webhook.requests().len() == 2);
    let (started, finished) = (&bodies(&webhook)[0], &bodies(&webhook)[1]);
    let (words, link) = (
        "started by ana: the fix (commit=c0ffee, ",
        format!("https://gate.example/#{}", started["rollout"].as_str().unwrap()),
    );
    assert!(
        started["text"].as_str().is_some_and(|text| text.contains(words) && text.ends_with(&link)),
        "{started}"
    );
    assert_eq!((&finished["labels"], &finished["url"]), (&labels, &json!(link)));
    case.command("status").args(&["--history"]).exits(0).said(words);

    case.command("restart").args(&["--label", "no value"]).exits(64).said("expected KEY=VALUE");
    case.command("restart")
        .env("CI_COMMIT_SHA", "beef")
        .env("CI_PIPELINE_URL", "https://ci.example/1")
        .exits(0);
    assert_eq!(case.history("labels")[0], json!({"commit": "beef", "pipeline": "https://ci.example/1"}));
}

#[test]
fn replicas_tell_and_count_a_pipelines_rollouts_once_and_a_take_over_replays_nothing() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).update("AutoRevert", true);
    case.deploy(&job(1));
    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let replica = || {
        let mut replica =
            case.supervise().args(&["--notify", &webhook.address, "--notify-after", "1s"]).serving();
        replica.says("connected to consul");
        replica
    };
    let mut replicas = vec![replica(), replica()];
    let kinds = || Vec::from_iter(each(&bodies(&webhook), "event").into_iter().filter(|kind| kind != "held"));
    let counted =
        |replicas: &[Supervisor], series: &str| replicas.iter().map(|it| it.metric(series)).sum::<f64>();

    let mut run = case.run(&job(2).sick()).by("ana").start();
    eventually("word of the hold", || bodies(&webhook).to_string().contains("(started by ana) is held"));
    case.nth(1);
    case.command("reject").by("ops").args(&["--reason", "broken"]).exits(0);
    run.exits(1);
    eventually("the end", || kinds().contains(&json!("finished")));
    assert_eq!(kinds().iter().filter(|kind| *kind == "started").count(), 2, "with the revert's");
    let end = bodies(&webhook).as_array().unwrap().last().unwrap().clone();
    assert_eq!(
        (&end["outcome"], &end["started_by"], &end["exit_code"]),
        (&json!("reverted"), &json!("ana"), &json!(1))
    );
    assert!(end["text"].as_str().unwrap().contains("rejected by ops: broken; it was reverted"), "{end}");
    assert_eq!(counted(&replicas, "rollouts_total{outcome=\"reverted\"}"), 1.0);
    assert_eq!(counted(&replicas, "overrides_total{verb=\"reject\"}"), 1.0);
    assert_eq!(counted(&replicas, "rollouts_total{outcome=\"succeeded\"}"), 0.0);

    let before = webhook.requests().len();
    let mut run = case.run(&job(3).sick()).start();
    eventually("the start and the hold", || webhook.requests().len() == before + 2);
    run.signal(rustix::process::Signal::TERM).exits(143);
    eventually("an adoption", || replicas.iter().any(|it| it.printed().contains("gating")));
    replicas.drain(..).for_each(|mut it| drop(it.signal(rustix::process::Signal::TERM).exits(0)));
    let mut last = replica();
    last.says("the healthy deadline is in");
    case.nth(1).answer(200);
    last.says("is rolled out");
    eventually("the end", || webhook.requests().len() > before + 2);
    assert_eq!(each(&bodies(&webhook), "event")[before..], ["started", "held", "finished"]);
    assert_eq!(kinds().len(), 6);
    bodies(&webhook).as_array().unwrap().iter().for_each(|event| assert_follows("events", event));
}

#[test]
fn a_rollout_that_a_command_left_open_is_told_of_when_the_next_replaces_it() {
    let case = Case::shared();
    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("gating").says("503").signal(rustix::process::Signal::TERM).exits(143);
    case.submit(&case.job(2).count(1).manual());
    let _supervisor = case.supervise().args(&["--notify", &webhook.address]).serving();
    let has_told = |outcome: &str| each(&bodies(&webhook), "outcome").contains(&json!(outcome));
    eventually("both ends", || has_told("superseded") && has_told("succeeded"));
}

#[test]
fn a_change_in_two_passes_is_told_to_have_ended_once_and_its_delays_are_no_hold() {
    let case = Case::shared();
    case.deploy(&case.job(1).count(2));
    let webhook = Relay::start(|_| Some(Reply::new(200, ""))).unwrap();
    let _supervisor =
        case.supervise().args(&["--notify", &webhook.address, "--notify-after", "9s"]).serving();
    let new = case.job(1).count(2).check("Path", "/other");
    case.run(&new).with_defaults().args(&["--shutdown-delay", "10s", "--max-parallel", "1"]).exits(0);
    eventually("word of the end", || bodies(&webhook).to_string().contains("handed back"));
    assert_eq!(each(&bodies(&webhook), "event"), ["started", "started", "finished"]);
}
