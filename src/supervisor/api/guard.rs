//! Who may read, who may change, and how long they may take.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::time::timeout;

use super::Refusal;
use crate::http::{Token, is_loopback};

/// The time limit of a request. It is longer than the time for which sluicegate waits out a server's leader election.
const LONGEST_REQUEST: Duration = Duration::from_secs(45);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Access {
    pub token: Option<Token>,
    pub is_loopback: bool,
    /// Whether reads need the token too, and not only changes.
    pub is_private: bool,
}

impl Access {
    /// Whether the request carries the right bearer token.
    fn is_signed(&self, request: &Request) -> bool {
        let given = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let (Some((scheme, given)), Some(token)) = (given, &self.token) else { return false };
        // Comparing digests, which all have one length, keeps the timing from revealing even the length of the token.
        let is_same =
            Sha256::digest(given.trim()).as_slice().ct_eq(&Sha256::digest(token.current().expose_secret()));
        scheme.eq_ignore_ascii_case("bearer") && is_same.into()
    }
}

/// The middleware for every route: checks the `Host` header, limits the request's time, and adds the security headers.
pub async fn screen(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    // A foreign web page could point its own host name at 127.0.0.1 (DNS rebinding), and so read without a token.
    let mut response = if !access.is_private && !names_loopback(&request) && !access.is_signed(&request) {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "the Host header is not a loopback name",
            "use localhost, or send the bearer token",
        )
        .into_response()
    } else {
        let late = Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "the request took too long",
            "see what became of the rollout before trying again",
        );
        timeout(LONGEST_REQUEST, next.run(request)).await.unwrap_or_else(|_| late.into_response())
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn require_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    if request.method().is_safe() && !access.is_private || access.is_signed(&request) {
        return next.run(request).await;
    }
    if access.token.is_none() {
        let hint = "start the supervisor with --api-token-file, or use the command line";
        return Refusal::new(StatusCode::FORBIDDEN, "changes are off, because no token is configured", hint)
            .into_response();
    }
    let refusal = Refusal::new(
        StatusCode::UNAUTHORIZED,
        "the bearer token is missing or wrong",
        "send Authorization: Bearer TOKEN",
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

fn names_loopback(request: &Request) -> bool {
    let authority =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    authority.is_some_and(|authority| is_loopback(authority.host()))
}
