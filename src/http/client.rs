//! Single requests to a server.

use std::{borrow::Cow, sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Version,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use tokio::{task::JoinSet, time::timeout};

use super::{
    Connection, HttpError, Product, Token,
    budget::{Budget, Lane},
    connection::Transport,
    count_failure,
    error::{Problem, root_cause},
};
use crate::model::{Result, Secrets};

const TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const LARGEST_REPLY: usize = 256 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

#[derive(Clone)]
pub struct Client {
    pub(super) product: &'static Product,
    transport: Arc<Transport>,
    pub(super) budget: Arc<Budget>,
}

#[derive(Clone, Debug)]
pub struct Request {
    method: Method,
    path: Vec<String>,
    query: Vec<(Cow<'static, str>, String)>,
    /// The body, as JSON text.
    body: Option<String>,
    headers: Option<Arc<HeaderMap>>,
    may_be_absent: bool,
    may_be_refused: bool,
    must_be_whole: bool,
    has_a_job: bool,
    /// What each byte of a reply adds to the wait before a watch reads again.
    pub(super) cost_per_byte: Duration,
    pub(super) index_may_fall: bool,
}

pub struct Reply {
    pub body: Vec<u8>,
    pub index: u64,
}

impl Request {
    /// A GET of the path with these segments, each of which is escaped.
    pub fn get(path: &[&str]) -> Self {
        let path = path.iter().map(|segment| (*segment).to_owned()).collect();
        Self {
            method: Method::GET,
            path,
            query: Vec::new(),
            body: None,
            headers: None,
            may_be_absent: false,
            may_be_refused: false,
            must_be_whole: false,
            has_a_job: false,
            cost_per_byte: Duration::ZERO,
            index_may_fall: false,
        }
    }

    pub fn put(path: &[&str], body: Value) -> Self {
        Self { method: Method::PUT, body: Some(body.to_string()), ..Self::get(path) }
    }

    pub fn post(path: &[&str], body: Value) -> Self {
        Self { method: Method::POST, ..Self::put(path, body) }
    }

    pub fn delete(path: &[&str]) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    /// Makes a 404 a reply of `null`, which can be watched like any other.
    pub fn or_null(self) -> Self {
        Self { may_be_absent: true, ..self }
    }

    /// Marks a request that not every server supports, so that a refusal is not counted as a failure.
    pub fn tentative(self) -> Self {
        Self { may_be_refused: true, ..self }
    }

    /// Makes it an error if the server says that it left something out for lack of rights.
    pub fn whole(self) -> Self {
        Self { must_be_whole: true, ..self }
    }

    /// Limits a watch of this request to about a megabyte a second: the longer the reply, the less often it is read.
    /// This suits a list that both grows and changes more often as the fleet grows.
    pub fn bulky(self) -> Self {
        Self { cost_per_byte: Duration::from_micros(1), ..self }
    }

    /// Like `bulky`, but at ten megabytes a second, for a list that soaks wait for.
    pub fn pressing(self) -> Self {
        Self { cost_per_byte: Duration::from_nanos(100), ..self }
    }

    /// Lets the reply's index fall without that being an error. Some lists have the index of their newest item, which
    /// falls when that item is deleted.
    pub fn shrinking(self) -> Self {
        Self { index_may_fall: true, ..self }
    }

    /// Marks a request that contains a job. A refusal can quote any words from the job, which must not be mistaken for
    /// the server's own.
    pub fn with_a_job(self) -> Self {
        Self { has_a_job: true, ..self }
    }

    pub fn with_headers(self, headers: &Arc<HeaderMap>) -> Self {
        Self { headers: Some(headers.clone()), ..self }
    }

    /// Adds a query parameter, unless it has no value.
    pub fn with(mut self, name: impl Into<Cow<'static, str>>, value: Option<impl ToString>) -> Self {
        // Watches keep their requests, so no spare room is reserved.
        self.query.reserve_exact(value.iter().len());
        self.query.extend(value.map(|value| (name.into(), value.to_string())));
        self
    }
}

impl Client {
    pub fn new(product: &'static Product, connection: &Connection) -> Result<Self> {
        Ok(Self { product, transport: Arc::new(connection.open(product)?), budget: Arc::default() })
    }

    pub fn address(&self) -> &str {
        &self.transport.shown
    }

    pub fn secrets(&self) -> &Secrets {
        &self.transport.secrets
    }

    /// The token that the client currently sends.
    pub fn token(&self) -> Option<SecretString> {
        self.transport.token.as_ref().map(Token::current)
    }

    /// Whether the client sends a token or a password in the header `Authorization`.
    pub fn sends_authorization(&self) -> bool {
        let Transport { token, basic_auth, .. } = &*self.transport;
        basic_auth.is_some() || token.is_some() && self.product.token_header == AUTHORIZATION
    }

    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, HttpError> {
        self.decode(&self.send(request).await?)
    }

    /// A read that only the leader may answer.
    pub async fn read<T: DeserializeOwned>(&self, request: Request) -> Result<T, HttpError> {
        self.call(self.consistently(request)).await
    }

    /// Like `read`, with the index that the reply stands for.
    pub async fn read_indexed<T: DeserializeOwned>(&self, request: Request) -> Result<(T, u64), HttpError> {
        let reply = self.send(self.consistently(request)).await?;
        Ok((self.decode(&reply)?, reply.index))
    }

    /// Like `read`, with 404 as `None`.
    pub async fn find<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, HttpError> {
        self.read(request.or_null()).await
    }

    pub async fn send(&self, request: Request) -> Result<Reply, HttpError> {
        self.send_in(Lane::for_a_call(), request).await
    }

    pub(super) async fn send_in(&self, lane: Lane, request: Request) -> Result<Reply, HttpError> {
        let (method, path) =
            (request.method.clone(), [self.product.prefix.join("/"), request.path.join("/")].join("/"));
        let may_be_refused = request.may_be_refused;
        // The request runs in its own task, so that a caller who is busy elsewhere does not keep a connection occupied.
        // Dropping the `JoinSet` cancels the task.
        let (client, mut task) = (self.clone(), JoinSet::new());
        task.spawn(async move {
            let _permit = client.budget.enter(lane).await;
            // Boxed, so that a request takes little memory while it queues.
            Box::pin(client.exchange(request)).await
        });
        let reply = task.join_next().await.and_then(Result::ok);
        let reply = reply
            .unwrap_or_else(|| Err(Problem::Broken("the request was cut short".into())))
            .map_err(|problem| self.error(problem));
        match &reply {
            Ok(reply) => tracing::debug!("{} {method} /{path}: index {}", self.product.name, reply.index),
            // The error's text is not logged, because it can quote a job with the values of its variables.
            Err(error) => {
                let status = error.status().map(|status| format!(" with {status}")).unwrap_or_default();
                tracing::debug!("{} {method} /{path}: failed{status}", self.product.name);
                // 404 (not there) and 409 (someone else wrote first) are ordinary answers, and do not count as
                // failures.
                let is_answer = matches!(error.status(), Some(404 | 409));
                if !is_answer && (!may_be_refused || error.is_transient()) {
                    count_failure(self.product.name);
                }
            }
        }
        reply
    }

    /// Returns once the head of a successful reply has come.
    pub(super) async fn open_stream(&self, request: Request) -> Result<Response, HttpError> {
        tracing::debug!("{} GET /v1/{}: a stream", self.product.name, request.path.join("/"));
        let open = async {
            let response = self.build(request).send().await.map_err(|error| transport_problem(&error))?;
            match response.status() {
                status if status.is_success() => Ok(response),
                status => Err(refusal(status, &read_whole(response).await?, false)),
            }
        };
        let opened =
            timeout(TIMEOUT, open).await.unwrap_or_else(|_| Err(Problem::Broken("timed out".into())));
        opened.map_err(|problem| self.error(problem))
    }

    fn build(&self, request: Request) -> RequestBuilder {
        let Transport { http, base, token, basic_auth, .. } = &*self.transport;
        let mut url = base.clone();
        let prefix: String = self.product.prefix.iter().map(|segment| format!("/{segment}")).collect();
        url.set_path(&format!("{}{prefix}{}", base.path().trim_end_matches('/'), escaped(&request.path)));
        let mut builder = http.request(request.method, url).query(&request.query);
        if let Some(headers) = request.headers {
            builder = builder.headers(HeaderMap::clone(&headers));
        }
        let scheme = if self.product.token_header == AUTHORIZATION { "Bearer " } else { "" };
        let header =
            |token: &Token| HeaderValue::from_str(&format!("{scheme}{}", token.current().expose_secret()));
        if let Some(Ok(mut value)) = token.as_ref().map(header) {
            value.set_sensitive(true);
            builder = builder.header(self.product.token_header, value);
        }
        if let Some(credentials) = basic_auth.as_ref().map(ExposeSecret::expose_secret) {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            builder = builder.basic_auth(user, Some(password));
        }
        if let Some(body) = request.body {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body);
        }
        builder
    }

    async fn exchange(&self, request: Request) -> Result<Reply, Problem> {
        let Request { may_be_absent, must_be_whole, has_a_job, .. } = request;
        let response =
            self.build(request).timeout(TIMEOUT).send().await.map_err(|error| transport_problem(&error))?;
        if response.version() == Version::HTTP_2 {
            self.budget.share_one_connection();
        }
        let (status, headers) = (response.status(), response.headers());
        let is_filtered =
            headers.get("x-consul-results-filtered-by-acls").is_some_and(|value| value == "true");
        let index =
            headers.get(self.product.index_header).and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = read_whole(response).await?;
        if status == 404 && may_be_absent {
            body = b"null".into();
        } else if !status.is_success() {
            return Err(refusal(status, &body, has_a_job));
        }
        if must_be_whole && is_filtered {
            return Err(refusal(StatusCode::FORBIDDEN, b"the token may not read all of the results", false));
        }
        Ok(Reply { body, index: index.unwrap_or(0) })
    }

    pub(super) fn consistently(&self, request: Request) -> Request {
        match self.product.consistent {
            Some(parameter) => request.with(parameter, Some("")),
            None => request,
        }
    }

    /// Parses a reply as JSON. An error leaves out the parser's own message, because that can quote the reply.
    pub(super) fn decode<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T, HttpError> {
        serde_json::from_slice(&reply.body).map_err(|error| {
            let what = if error.is_data() { "has an unexpected shape" } else { "is not JSON" };
            self.error(Problem::Garbled(format!("the reply {what} at column {}", error.column())))
        })
    }

    pub(super) fn error(&self, problem: Problem) -> HttpError {
        HttpError {
            product: self.product,
            address: self.address().to_owned(),
            problem,
            secrets: self.secrets().clone(),
        }
    }
}

async fn read_whole(mut response: Response) -> Result<Vec<u8>, Problem> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| transport_problem(&error))? {
        if body.len() + chunk.len() > LARGEST_REPLY {
            return Err(Problem::Garbled(format!("the reply is larger than {} MiB", LARGEST_REPLY >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn refusal(status: StatusCode, body: &[u8], may_quote: bool) -> Problem {
    Problem::Refused { status: status.as_u16(), body: String::from_utf8_lossy(body).trim().into(), may_quote }
}

/// Joins the segments into a percent-encoded path. A URL parser would drop an unescaped tab, and a segment that is `.`
/// or `..`. So such a segment is joined to the next by an escaped slash, which Nomad reads as a plain one.
fn escaped(segments: &[String]) -> String {
    let (mut path, mut follows_dots) = (String::new(), false);
    for segment in segments {
        let is_dots = matches!(segment.as_str(), "." | "..");
        path += if follows_dots { "%2F" } else { "/" };
        path.extend(utf8_percent_encode(segment, ESCAPED));
        follows_dots = is_dots;
    }
    path
}

pub(super) fn transport_problem(error: &reqwest::Error) -> Problem {
    let cause = if error.is_timeout() { "timed out".into() } else { root_cause(error) };
    if error.is_connect() { Problem::Unreachable(cause) } else { Problem::Broken(cause) }
}

/// For `deserialize_with`: Go writes an empty list or map as `null`.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
