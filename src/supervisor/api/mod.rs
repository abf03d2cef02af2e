//! The HTTP API and the status page. docs/openapi.json describes the routes, which are only ever added to.

mod freezes;
mod guard;
mod orders;
mod reads;
mod refusal;
mod rollbacks;
mod server;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    routing::{MethodRouter, get, post},
};

use self::{guard::Access, refusal::Refusal};
use super::Supervisor;
use crate::model::Verb;

pub use self::server::Server;

const LARGEST_BODY: usize = 64 << 10;
const OPENAPI: &str = include_str!("../../../docs/openapi.json");

type Route = (&'static str, MethodRouter<Arc<Supervisor>>);

/// The routes that need no token. They reveal no data, and are needed by health probes and by a browser that has not
/// signed in yet.
fn open_routes() -> Vec<Route> {
    let file = |kind: &'static str, content: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, kind)], content) })
    };
    vec![
        ("/", file("text/html; charset=utf-8", include_str!("../page/index.html"))),
        ("/page.css", file("text/css; charset=utf-8", include_str!("../page/page.css"))),
        ("/page.js", file("text/javascript; charset=utf-8", include_str!("../page/page.js"))),
        ("/orders.js", file("text/javascript; charset=utf-8", include_str!("../page/orders.js"))),
        ("/openapi.json", file("application/json", OPENAPI)),
        ("/healthz", file("text/plain", "ok\n")),
        ("/readyz", get(reads::readiness)),
    ]
}

fn guarded_routes() -> Vec<Route> {
    let order = |verb: Verb| post(move |state, id, body| orders::steer(verb, state, id, body));
    vec![
        ("/metrics", get(reads::metrics)),
        ("/v1/rollouts", get(reads::rollouts)),
        ("/v1/rollouts/{id}", get(reads::rollout)),
        ("/v1/history", get(reads::history)),
        ("/v1/audit", get(reads::audit)),
        ("/v1/lint", get(reads::lint)),
        ("/v1/freezes", get(reads::freezes)),
        ("/v1/freeze", post(freezes::freeze)),
        ("/v1/unfreeze", post(freezes::unfreeze)),
        ("/v1/events", get(reads::events)),
        ("/v1/rollouts/{id}/approve", order(Verb::Approve)),
        ("/v1/rollouts/{id}/reject", order(Verb::Reject)),
        ("/v1/rollouts/{id}/pause", order(Verb::Pause)),
        ("/v1/rollouts/{id}/resume", order(Verb::Resume)),
        ("/v1/rollouts/{id}/promote", order(Verb::Promote)),
        ("/v1/rollouts/{id}/abort", order(Verb::Abort)),
        ("/v1/rollouts/{id}/rollback", post(rollbacks::roll_back)),
    ]
}

fn router(supervisor: Arc<Supervisor>, access: Arc<Access>) -> Router {
    let of = |routes: Vec<Route>| {
        routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route))
    };
    of(guarded_routes())
        .route_layer(middleware::from_fn_with_state(access.clone(), guard::require_token))
        .merge(of(open_routes()))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is no such route", "see /openapi.json"))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(middleware::from_fn_with_state(access, guard::screen))
        .with_state(supervisor)
}

#[test]
fn the_openapi_document_has_exactly_these_routes() {
    let document: serde_json::Value = serde_json::from_str(OPENAPI).unwrap();
    let mut documented: Vec<&str> =
        document["paths"].as_object().unwrap().keys().map(String::as_str).collect();
    let mut served: Vec<&str> =
        open_routes().into_iter().chain(guarded_routes()).map(|(path, _)| path).collect();
    documented.sort_unstable();
    served.sort_unstable();
    assert_eq!(documented, served);
}
