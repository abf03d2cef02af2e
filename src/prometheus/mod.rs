//! Runs the queries of an analysis. Its errors end up in Consul KV, so they never name Prometheus' address.

mod headers;

use std::sync::Arc;

use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap},
};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    http::{Client, Connection, HttpError, PROMETHEUS, Request, quote},
    model::{Error, ErrorKind, Labels, MetricQuery, Readings, Result, Secrets, Series},
};

/// Prometheus 2.48 to 2.53, and Thanos, put remarks that begin like this among their warnings.
const REMARK: &str = "PromQL info:";

#[derive(Clone)]
pub struct Prometheus {
    http: Client,
    /// The address, host and TLS server name of Prometheus, which are removed from error messages.
    names: Vec<String>,
    headers: Arc<HeaderMap>,
    /// The values of `headers`, to be hidden if Prometheus quotes them in an error. They are kept apart from the
    /// command's secrets, since a tenant such as `production` would otherwise be hidden in every message.
    header_values: Secrets,
}

#[derive(Deserialize)]
struct Reply {
    data: Data,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics reports an incomplete result with this flag, and not with a warning.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Matrix(Vec<WireSeries>),
    Vector(Vec<WireSeries>),
    Scalar(Sample),
    String(IgnoredAny),
}

#[derive(Deserialize)]
struct WireSeries {
    metric: Labels,
    #[serde(default)]
    values: Vec<Sample>,
    value: Option<Sample>,
    #[serde(alias = "histogram")]
    histograms: Option<IgnoredAny>,
}

/// A time in seconds, and a value. The value is text, since it may be NaN.
#[derive(Deserialize)]
struct Sample(f64, String);

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Prometheus {
    /// `headers` are the values of `--prometheus-header`, not yet parsed.
    pub fn new(connection: &Connection, headers: &[String]) -> Result<Self> {
        let (http, header_values) = (Client::new(&PROMETHEUS, connection)?, Secrets::default());
        let headers = Arc::new(headers::parse(headers, &header_values)?);
        if headers.contains_key(AUTHORIZATION) && http.sends_authorization() {
            return Err(Error::usage(
                "--prometheus-header sets Authorization, and so does Prometheus' token or password",
            )
            .hint("give only one of them"));
        }
        let host = Url::parse(http.address()).ok().and_then(|url| url.host_str().map(String::from));
        let names = [Some(http.address().into()), host, connection.server_name.clone()];
        Ok(Self { names: names.into_iter().flatten().collect(), http, headers, header_values })
    }

    /// Runs the queries one after another, and returns their results in the same order.
    pub async fn read(&self, queries: &[MetricQuery]) -> Result<Readings> {
        let mut readings = Readings::new();
        for (index, query) in queries.iter().enumerate() {
            match (self.read_one(query).await, queries.get(index + 1)) {
                (Err(error), Some(original)) if query.is_derived && error.kind == ErrorKind::Usage => {
                    return self.read_one(original).await.and(Err(error));
                }
                (result, _) => readings.push(result?),
            }
        }
        Ok(readings)
    }

    async fn read_one(&self, query: &MetricQuery) -> Result<Vec<Series>> {
        let window = query.window.map(|window| format!("[{}s]", window.as_secs())).unwrap_or_default();
        let request = Request::get(&["query"])
            .with("query", Some(format!("{}{window}", query.text.trim())))
            .with_headers(&self.headers);
        let reply = self.http.call(request).await.map_err(|error| self.explain(&error, query));
        reply
            .and_then(|reply| series(reply, query))
            .map_err(|error| Error { message: self.header_values.hide(&error.message), ..error })
    }

    fn explain(&self, error: &HttpError, query: &MetricQuery) -> Error {
        if let (Some(400 | 422), Ok(Refusal { error })) = (error.status(), serde_json::from_str(error.body()))
        {
            return refused(query, &quote(&self.http.secrets().hide(&error)));
        }
        let message = error.to_string().replace(&format!(" at {}", self.http.address()), "");
        let message = self.names.iter().fold(message, |text, name| text.replace(name, "[its address]"));
        Error::unavailable(message).hint(match error.is_denied() {
            true => "check --prometheus-token or --prometheus-http-auth; Mimir also needs --prometheus-header X-Scope-OrgID=TENANT",
            false => "check --prometheus-addr and the TLS flags, and that Prometheus is running",
        })
    }
}

fn series(Reply { data, warnings, is_partial }: Reply, query: &MetricQuery) -> Result<Vec<Series>> {
    let warning = warnings.iter().map(String::as_str).find(|warning| !warning.starts_with(REMARK));
    if let Some(warning) = warning.or(is_partial.then_some("the result is partial")) {
        return Err(Error::unavailable(format!("Prometheus warns of {}: {}", query.about, quote(warning)))
            .hint(
                "sluicegate does not judge by a result that may lack series; try again, or correct the query",
            ));
    }
    let found = match (data, query.window) {
        (Data::Matrix(found), Some(_)) | (Data::Vector(found), None) => found,
        (Data::Scalar(value), None) => {
            vec![WireSeries {
                metric: Labels::new(),
                values: Vec::new(),
                value: Some(value),
                histograms: None,
            }]
        }
        _ => return Err(refused(query, "it gives the wrong type of result")),
    };
    if found.iter().any(|series| series.histograms.is_some()) {
        return Err(refused(query, "it gives a native histogram"));
    }
    let sample =
        |Sample(time, value): Sample| ((time * 1000.0).round() as i64, value.parse().unwrap_or(f64::NAN));
    let convert = |it: WireSeries| Series {
        labels: it.metric,
        samples: it.values.into_iter().chain(it.value).map(sample).collect(),
    };
    Ok(found.into_iter().map(convert).collect())
}

fn refused(query: &MetricQuery, why: &str) -> Error {
    if query.is_derived {
        return Error::usage(format!("cannot tell how old the samples behind {} are: {why}", query.about))
            .hint("write it so that each selector names one metric");
    }
    Error::usage(format!("{} cannot be used: {why}", query.about)).hint(match query.window {
        Some(_) => "give only a counter's name and labels, without rate(), sum() or a range",
        None => "give PromQL whose result is a number, or series with one number each",
    })
}

#[test]
fn a_reply_that_warns_or_has_no_plain_numbers_judges_nothing() {
    let read = |data: &str, more: &str| {
        let reply = format!(r#"{{"status": "success", "data": {{"resultType": {data}}}{more}}}"#);
        let query = MetricQuery { about: "it".into(), text: String::new(), window: None, is_derived: false };
        series(serde_json::from_str(&reply).unwrap(), &query).map_err(|error| error.message)
    };
    let scalar = r#""scalar", "result": [1.5, "+Inf"]"#;
    assert_eq!(read(scalar, r#", "infos": ["a remark"]"#).unwrap()[0].samples, [(1500, f64::INFINITY)]);
    assert!(read(scalar, r#", "warnings": ["a store is down"]"#).unwrap_err().ends_with("a store is down"));
    assert!(read(scalar, r#", "warnings": ["PromQL info: it might not be a counter"]"#).is_ok());
    let both = r#", "warnings": ["PromQL info: a remark", "PromQL warning: a bucket is bad"]"#;
    assert!(read(scalar, both).unwrap_err().ends_with("a bucket is bad"));
    assert!(read(scalar, r#", "isPartial": true"#).unwrap_err().ends_with("partial"));
    let histogram = r#""vector", "result": [{"metric": {}, "histogram": [1, {}]}]"#;
    assert!(read(histogram, "").unwrap_err().ends_with("native histogram"));
    assert!(read(r#""string", "result": [1, "a"]"#, "").unwrap_err().contains("wrong type"));
}
