//! Which credentials a stack's connection gets.

use sluicegate_lab::Security;

use super::*;

const OURS: [(&str, &str); 5] = [
    ("NOMAD_TOKEN", "00000000-0000-0000-0000-000000000001"),
    ("NOMAD_HTTP_AUTH", "us:our-password"),
    ("VAULT_TOKEN", "our-vault-token"),
    ("CONSUL_HTTP_TOKEN", "our-consul-token"),
    ("CONSUL_HTTP_AUTH", "us:our-password"),
];

const EU_NOMAD_TOKEN: &str = "00000000-0000-0000-0000-000000000002";

fn header(relay: &Relay, name: &str) -> Vec<Option<String>> {
    let mut values =
        Vec::from_iter(relay.requests().iter().map(|request| request.header(name).map(String::from)));
    values.dedup();
    values
}

/// Relays give the one cluster a second pair of addresses. Nomad's says 1.9, which is sent tokens with a job too.
#[test]
fn another_address_gets_only_the_credentials_that_its_connection_names() {
    let case = Case::shared();
    let apply = |version, keys: &str, variables: &[(&str, &str)]| {
        let (real_nomad, catalog) = (case.lab.nomad.address.clone(), case.lab.catalog.address.clone());
        let nomad = Relay::start(move |request| match request.target.contains("agent/members") {
            true => Some(
                request
                    .forward(&real_nomad)?
                    .edit_json(|all| all["Members"][0]["Tags"]["build"] = json!("1.9.7")),
            ),
            false => request.forward(&real_nomad),
        });
        let (nomad, consul) =
            (nomad.unwrap(), Relay::start(move |request| request.forward(&catalog)).unwrap());
        let addressed = |text: &str| text.replace("NOMAD", &nomad.address).replace("CONSUL", &consul.address);
        case.write("web.json", case.job(version).count(1).0.to_string());
        case.write(
            "stack.toml",
            format!(
                "[jobs.web]\nfile = 'web.json'\nconnection = 'eu'\n[connections.eu]\n{}",
                addressed(keys)
            ),
        );
        let all = OURS.iter().chain(variables);
        all.fold(case.sluicegate(&["apply", "stack.toml"]), |apply, (name, value)| {
            apply.env(name, addressed(value))
        })
        .exits(0);
        (nomad, consul)
    };
    let in_a_job = |nomad: &Relay, token| nomad.requests().iter().any(|request| request.body_has(token));

    let (nomad, _) = apply(1, "nomad_addr = 'NOMAD'", &[]);
    assert_eq!([header(&nomad, "x-nomad-token"), header(&nomad, "authorization")], [[None], [None]]);
    assert!(!in_a_job(&nomad, "our-"));

    let (_, consul) =
        apply(2, "consul_addr = 'CONSUL'", &[("CONSUL_HTTP_TOKEN_FILE", &case.write("token", "ours"))]);
    assert_eq!([header(&consul, "x-consul-token"), header(&consul, "authorization")], [[None], [None]]);

    let own = "nomad_addr = 'NOMAD'\nnomad_token_env = 'EU_N'\nnomad_http_auth_env = 'EU_AUTH'
        consul_addr = 'CONSUL'\nconsul_token_env = 'EU_C'";
    let (nomad, consul) =
        apply(3, own, &[("EU_N", EU_NOMAD_TOKEN), ("EU_AUTH", "eu:open"), ("EU_C", "eu-consul")]);
    let sent =
        [header(&nomad, "x-nomad-token"), header(&nomad, "authorization"), header(&consul, "x-consul-token")];
    assert_eq!(
        sent,
        [EU_NOMAD_TOKEN, "Basic ZXU6b3Blbg==", "eu-consul"].map(|value| [Some(value.to_owned())])
    );
    assert!(in_a_job(&nomad, "eu-consul") && !in_a_job(&nomad, "our-"));

    let (_, consul) = apply(3, "consul_addr = 'CONSUL/'", &[("CONSUL_HTTP_ADDR", "CONSUL")]);
    assert_eq!(header(&consul, "x-consul-token"), [Some("our-consul-token".to_owned())]);
}

#[test]
fn a_client_key_does_not_follow_either_and_the_refusal_names_the_keys_to_add() {
    let case = Case::on(Lab::start_secured().unwrap());
    let security = case.lab.security.as_ref().unwrap();
    let other_name = case.lab.variables()[1].1.replace("localhost", "127.0.0.1");
    case.write("web.json", case.job(1).count(1).0.to_string());
    let apply = |keys: &str| {
        let stack = format!(
            "[jobs.web]\nfile = 'web.json'\nconnection = 'eu'
            [connections.eu]\nconsul_addr = '{other_name}'\nconsul_tls_server_name = 'localhost'\n{keys}"
        );
        case.sluicegate(&["apply", "--dry-run", &case.write("stack.toml", stack)])
            .env("NOMAD_TOKEN", Security::MANAGEMENT_TOKEN)
            .env("CONSUL_HTTP_TOKEN", Security::MANAGEMENT_TOKEN)
    };
    apply("")
        .exits(69)
        .said("connections.eu has an address of its own")
        .said("consul_token_env, consul_client_key");
    let token = "consul_token_env = 'CONSUL_HTTP_TOKEN'";
    apply(token).exits(69).said("it may need consul_client_key");
    apply(&format!(
        "{token}\nconsul_client_cert = '{}'\nconsul_client_key = '{}'",
        security.cert, security.key
    ))
    .exits(0);
}
