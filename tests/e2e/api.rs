//! The supervisor's HTTP API, and its guards.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use reqwest::{Certificate, Method, blocking::Client};

use crate::support::*;

fn held(case: &Case, supervisor: &Supervisor) -> Value {
    case.submit(&case.job(1).count(1).manual().sick());
    supervisor.shows("503")
}

#[track_caller]
fn assert_is(name: &str, document: &Value) {
    let mut schema: Value = serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap();
    schema["$ref"] = json!(format!("#/components/schemas/{name}"));
    let validator = jsonschema::validator_for(&schema).unwrap();
    assert!(validator.is_valid(document) && !validator.is_valid(&json!({})), "{document}");
}

#[test]
fn any_replica_shows_and_steers_a_rollout() {
    let case = Case::shared();
    let mut holder = case.supervise().serving();
    held(&case, &holder);
    let other = case.supervise().with_api_token().serving();
    let rollout = other.shows("503");
    assert_is("Rollouts", &other.json("/v1/rollouts"));
    assert_follows("status", &rollout);
    assert_eq!([&rollout["id"], &rollout["instance_count"]], [&case.deployment()["ID"], &json!(1)]);
    assert_eq!([&rollout["instances"][0]["node"], &rollout["instances"][0]["state"]], ["node-a", "failing"]);

    let mut events =
        BufReader::new(other.request(Method::GET, "/v1/events").send().unwrap()).lines().map(Result::unwrap);
    let mut streams =
        |text: &str| assert!(events.any(|line| line.starts_with("data:") && line.contains(text)));
    streams("503");
    assert_is("Steered", &other.post(&rollout, "pause", json!({"actor": "ops", "reason": "lunch"})).1);
    streams("paused: by ops (API): lunch");
    assert_eq!(other.post(&rollout, "resume", json!({})).0, 200);
    assert_eq!(
        other.post(&rollout, "approve", json!({"reason": "fine", "instances": [case.nth(1).short()]})).0,
        200
    );
    holder.says("is rolled out");
    streams("\"outcome\":\"succeeded\"");
    assert_eq!(holder.metric("overrides_total{verb=\"pause\"}"), 1.0);

    case.submit(&case.job(2).count(1).manual().sick());
    let next = other.shows("503");
    let path = format!("/v1/rollouts/{}", &rollout["id"].as_str().unwrap()[..8]);
    assert_eq!(other.json(&path)["outcome"], "succeeded");
    assert_eq!(each(&other.json("/v1/history")["rollouts"], "id"), [rollout["id"].clone()]);
    assert_eq!(other.post(&rollout, "abort", json!({})).0, 409, "it must not reach the next rollout");

    assert_eq!(other.post(&next, "reject", json!({"reason": "no"})).0, 200);
    other.shows("rejected by the API: no");
    assert_eq!(other.post(&next, "abort", json!({"revert": true})).0, 200);
    eventually("the revert", || case.running_version() == "1");
    case.nth(1).answer(200);
    case.becomes("successful");
}

#[test]
fn canaries_are_promoted_over_the_api() {
    let case = Case::shared();
    let job = |version| case.job(version).count(1).update("Canary", 1);
    case.deploy(&job(1));
    case.run(&job(2)).args(&["--promote", "manual"]).exits(0);
    let mut supervisor = case.supervise().with_api_token().serving();
    let rollout = supervisor.shows("await promotion");
    assert_eq!(rollout["commands"][0], format!("sluicegate promote {}", case.name));
    assert_eq!(supervisor.post(&rollout, "promote", json!({})).0, 200);
    supervisor.says("promoted the canaries").says("is rolled out");
}

#[test]
fn refused_requests_change_nothing() {
    let case = Case::shared();
    let (tokenless, mut guarded) = (case.supervise().serving(), case.supervise().with_api_token().serving());
    let rollout = held(&case, &guarded);
    let openapi = guarded.json("/openapi.json");
    for (path, methods) in openapi["paths"].as_object().unwrap() {
        let path = path.replace("{id}", rollout["id"].as_str().unwrap());
        let status = |to: &Supervisor, method: Method, token: &str| {
            let request = to.request(method, &path).json(&json!({"reason": "x"}));
            if token.is_empty() { request } else { request.bearer_auth(token) }
                .send()
                .unwrap()
                .status()
                .as_u16()
        };
        if methods["post"].is_object() {
            let refusals = [(&tokenless, TOKEN), (&guarded, ""), (&guarded, "wrong")]
                .map(|(to, token)| status(to, Method::POST, token));
            assert_eq!((refusals, status(&guarded, Method::GET, TOKEN)), ([403, 401, 401], 405), "{path}");
        } else {
            assert_eq!(
                [status(&guarded, Method::GET, ""), status(&guarded, Method::POST, TOKEN)],
                [200, 405],
                "{path}"
            );
        }
    }
    for (verb, body, status) in [
        ("approve", json!({}), 400),
        ("approve", json!({"reason": "x", "instance": ["a"]}), 400),
        ("approve", json!({"reason": "x", "instances": ["zz"]}), 409),
        ("approve", json!({"reason": "x".repeat(70_000)}), 413),
        ("pause", json!({"revert": true}), 400),
        ("promote", json!({}), 409),
        ("delete", json!({}), 404),
    ] {
        let (answer, error) = guarded.post(&rollout, verb, body);
        assert_eq!(answer, status, "{error}");
        assert_is("Error", &error);
    }
    assert_eq!(guarded.post(&json!({"id": "0000000000"}), "abort", json!({})).0, 404);
    let rebound = tokenless.request(Method::GET, "/v1/rollouts").header("host", "localhost.example");
    assert_eq!(rebound.send().unwrap().status(), 403);

    case.stays_held(&mut guarded, 0, 1);
    assert_eq!(
        [&case.deployment()["Status"], &case.status(&[])["overrides"]],
        [&json!("running"), &json!([])]
    );
    assert!(!guarded.printed().contains(TOKEN));
}

#[test]
fn off_loopback_it_refuses_to_start_without_a_token() {
    let case = Case::shared();
    // No machine has this address, so nothing could listen even if the refusal failed.
    case.supervise().args(&["--listen", "192.0.2.1:4650"]).exits(64).said("needs a token");
    case.supervise().args(&["--api-token-file", &case.write("t", "\n")]).exits(64).said("is empty");
    let taken = case.supervise().serving();
    case.supervise().args(&["--listen", &taken.url.replace("http://", "")]).exits(64).said("cannot listen");
}

#[test]
fn private_reads_need_the_token_which_can_be_rotated() {
    let case = Case::shared();
    let supervisor = case
        .supervise()
        .args(&["--api-private", "--api-token-file", &case.write("t", "old-token\n")])
        .serving();
    let status = |path, token| {
        supervisor.request(Method::GET, path).bearer_auth(token).send().unwrap().status().as_u16()
    };
    let paths = ["/v1/rollouts", "/v1/history", "/v1/events", "/metrics", "/healthz"];
    assert_eq!(paths.map(|path| supervisor.get(path).0), [401, 401, 401, 401, 200]);
    assert_eq!(status("/metrics", "old-token"), 200);
    case.write("t", "new-token");
    eventually("the new token", || status("/metrics", "new-token") == 200);
    assert_eq!(status("/metrics", "old-token"), 401);
}

#[test]
fn it_serves_tls() {
    let case = Case::shared();
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (pem, key) = (case.write("cert", cert.pem()), case.write("key", signing_key.serialize_pem()));
    case.supervise().args(&["--tls-cert", &key, "--tls-key", &key]).exits(64).said("as a certificate");
    let supervisor = case.supervise().args(&["--tls-cert", &pem, "--tls-key", &key]).serving();
    let client = Client::builder()
        .no_proxy()
        .tls_certs_only([Certificate::from_der(cert.der()).unwrap()])
        .build()
        .unwrap();
    assert!(supervisor.url.starts_with("https://"));
    assert_eq!(client.get(format!("{}/healthz", supervisor.url)).send().unwrap().text().unwrap(), "ok\n");
}

#[test]
fn slow_clients_are_dropped_and_connections_are_bounded() {
    let case = Case::shared();
    let supervisor = case.supervise().serving();
    let send = |text: &str| {
        let mut socket = TcpStream::connect(supervisor.url.replace("http://", "")).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(100))).unwrap();
        socket.write_all(text.as_bytes()).unwrap();
        socket
    };
    let mut slow: Vec<TcpStream> = (0..256).map(|_| send("GET /healthz HTTP/1.1\r\n")).collect();
    let mut answer = String::new();
    send("GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        .read_to_string(&mut answer)
        .unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    let is_dropped = |socket: &mut TcpStream| {
        socket.set_nonblocking(true).and_then(|()| socket.read_to_end(&mut Vec::new())).is_ok()
    };
    assert!(slow.iter_mut().any(is_dropped), "it was answered only once another had made way");
}

#[test]
fn a_rollout_that_a_pipeline_gates_is_found_by_its_targets_name_and_has_a_metric_while_it_is_held() {
    let case = Case::shared();
    let mut run = case.run(&case.job(1).count(1).sick()).start();
    run.says("503");
    let supervisor = case.supervise().with_api_token().serving();
    let held = |reason: &str| {
        supervisor.metric(&format!(
            "held_seconds{{target=\"{}\",namespace=\"default\",reason=\"{reason}\"}}",
            case.name
        ))
    };
    eventually("a hold", || held("failing") >= 2.0);
    assert_eq!(supervisor.json(&format!("/v1/rollouts/{}", case.name))["id"], case.deployment()["ID"]);
    assert_eq!(supervisor.post(&json!({"id": case.name}), "pause", json!({})).0, 200);
    eventually("the same hold, as a pause", || held("paused") >= 2.0 && held("failing") == 0.0);
    case.nth(1).answer(200);
    assert_eq!(supervisor.post(&json!({"id": case.name}), "resume", json!({})).0, 200);
    run.exits(0);
    eventually("no hold", || !supervisor.get("/metrics").1.contains("held_seconds{"));
}
