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
