//! A failed request, and whether trying again could help.

use std::fmt;

use super::{CONSUL, NOMAD, Product};
use crate::model::{Blind, Error, Secrets, excerpt};

/// The opening words of errors that report trouble in the server itself, which may pass.
const TROUBLE: [&str; 20] = [
    "No cluster leader",
    "node is not the leader",
    "leadership ",
    "Not ready to serve",
    "no servers",
    "timed out",
    "raft is already shutdown",
    "failed to get conn",
    "failed to start stream",
    "EOF",
    "unexpected EOF",
    "msgpack decode error",
    "connection ",
    "keepalive timeout",
    "dial tcp",
    "read tcp",
    "write tcp",
    "stream closed",
    "session shutdown",
    "i/o deadline",
];
/// Words that report such trouble wherever they appear in a refusal. They count only if the refusal cannot quote a job.
const TROUBLE_ANYWHERE: [&str; 8] = [
    "leader",
    "rpc error making call",
    "connection",
    "timeout",
    "No path to datacenter",
    "No known",
    "not ready",
    "rate limit",
];

#[derive(Clone, Debug, thiserror::Error)]
pub struct HttpError {
    pub(super) product: &'static Product,
    pub(super) address: String,
    pub(super) problem: Problem,
    pub(super) secrets: Secrets,
}

#[derive(Clone, Debug)]
pub(super) enum Problem {
    /// No connection was made, so nothing was sent.
    Unreachable(String),
    /// The request may have been carried out.
    Broken(String),
    Refused {
        status: u16,
        body: String,
        /// The request contained a job, so `body` may quote words from that job.
        may_quote: bool,
    },
    /// The reply is too large, or is not the JSON that was expected.
    Garbled(String),
    IndexWentBack,
}

impl HttpError {
    pub fn status(&self) -> Option<u16> {
        match self.problem {
            Problem::Refused { status, .. } => Some(status),
            _ => None,
        }
    }

    /// The server's own words for a refusal, fit to be shown.
    pub fn words(&self) -> String {
        self.secrets.hide(self.body())
    }

    /// The body of a refusal exactly as it came, so it may quote a secret.
    pub fn body(&self) -> &str {
        match &self.problem {
            Problem::Refused { body, .. } => body,
            _ => "",
        }
    }

    /// Whether the server's refusal contains these words. A refusal that may quote a job has to begin with them, since
    /// later words could be the job's.
    pub fn says(&self, words: &str) -> bool {
        match &self.problem {
            Problem::Refused { body, may_quote: true, .. } => {
                body.trim_start_matches("rpc error: ").starts_with(words)
            }
            _ => self.body().contains(words),
        }
    }

    pub fn wants_https(&self) -> bool {
        self.says("Client sent an HTTP request to an HTTPS server")
    }

    pub fn is_denied(&self) -> bool {
        let words = ["Permission denied", "ACL not found", "ACL token not found", "ACL token expired"];
        matches!(self.status(), Some(401 | 403)) || words.iter().any(|words| self.says(words))
    }

    pub fn is_unreachable(&self) -> bool {
        matches!(self.problem, Problem::Unreachable(_))
    }

    /// Whether trying again could help. Nomad and Consul answer 500 both to a bad request and during a leader election,
    /// so the text of the refusal decides.
    pub fn is_transient(&self) -> bool {
        match &self.problem {
            Problem::Refused { status: 500, may_quote, .. } => {
                let anywhere = TROUBLE_ANYWHERE.iter().filter(|_| !may_quote);
                !self.is_denied() && TROUBLE.iter().chain(anywhere).any(|words| self.says(words))
            }
            Problem::Refused { status, .. } => matches!(status, 429 | 502..=504),
            Problem::Unreachable(cause) | Problem::Broken(cause) => !is_tls(cause),
            Problem::Garbled(_) | Problem::IndexWentBack => true,
        }
    }

    fn hint(&self) -> String {
        let Product { name, address_variable, token_variable, .. } = self.product;
        match &self.problem {
            _ if self.is_denied() && ![NOMAD.name, CONSUL.name].contains(name) => {
                format!("check {token_variable}, and that {name} allows these credentials")
            }
            _ if self.is_denied() => {
                format!("check {token_variable}; `sluicegate doctor` prints the policy that the token needs")
            }
            Problem::Unreachable(cause) | Problem::Broken(cause) if is_tls(cause) => {
                format!("check that {name} speaks TLS there, and the CA, client certificate and server name")
            }
            Problem::Refused { status: 300..400, .. } => {
                format!("redirects are not followed; set {address_variable} to the final address")
            }
            _ if self.says("No path to region") => "check --region, NOMAD_REGION and the job's region".into(),
            _ if self.wants_https() => {
                format!("start {address_variable} with https://")
            }
            _ => format!("check {address_variable}, and that {name} is running and has a leader"),
        }
    }
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, address) = (self.product.name, &self.address);
        match &self.problem {
            Problem::Unreachable(cause) => write!(f, "cannot reach {name} at {address}: {cause}"),
            Problem::Broken(cause) => write!(f, "no answer from {name} at {address}: {cause}"),
            Problem::Refused { status, .. } => {
                write!(f, "{name} at {address} answered {status}: {}", quote(&self.words()))
            }
            Problem::Garbled(cause) => write!(f, "{address} did not answer as {name} does: {cause}"),
            Problem::IndexWentBack => write!(f, "{name}'s index went backwards, so it is being read again"),
        }
    }
}

impl From<HttpError> for Error {
    fn from(error: HttpError) -> Self {
        Self::unavailable(error.to_string()).hint(error.hint())
    }
}

impl From<HttpError> for Blind {
    fn from(error: HttpError) -> Self {
        Self(error.to_string())
    }
}

/// A server's own words, short enough for a message.
pub fn quote(words: &str) -> String {
    excerpt(words, 300)
}

fn is_tls(cause: &str) -> bool {
    ["certificate", "fatal alert", "corrupt message"].iter().any(|words| cause.contains(words))
}

/// The innermost cause. The outer ones only repeat the URL.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[test]
fn only_the_start_of_a_refusal_that_may_quote_a_job_tells_of_the_server() {
    let refusal = |body: &str, may_quote| {
        let problem = Problem::Refused { status: 500, body: body.into(), may_quote };
        HttpError { product: &super::NOMAD, address: String::new(), problem, secrets: Secrets::default() }
    };
    for body in ["No cluster leader", "rpc error: rpc error: EOF", "rpc error: connection is shut down"] {
        assert!(refusal(body, true).is_transient() && refusal(body, false).is_transient(), "{body}");
    }
    let quoting =
        refusal("1 error occurred:\n\t* Task group No cluster leader: Permission denied is no driver", true);
    assert!(!quoting.is_transient() && !quoting.is_denied());
    assert!(refusal("Raft leader not found", false).is_transient());
}
