//! Runs the queries of an analysis. Its errors end up in Consul KV, so they never name Prometheus' address.

use reqwest::Url;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    http::{Client, Connection, HttpError, PROMETHEUS, Request, quote},
    model::{Error, Labels, MetricQuery, Readings, Result, Series},
};

#[derive(Clone)]
pub struct Prometheus {
    http: Client,
    /// What an error may call it.
    names: Vec<String>,
}

#[derive(Deserialize)]
struct Reply {
    data: Data,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics says so in place of a warning.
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

/// Seconds, and a number as text, since it may be NaN.
#[derive(Deserialize)]
struct Sample(f64, String);

#[derive(Deserialize)]
struct Refusal {
    error: String,
}

impl Prometheus {
    pub fn new(connection: &Connection) -> Result<Self> {
        let http = Client::new(&PROMETHEUS, connection)?;
        let host = Url::parse(http.address()).ok().and_then(|url| url.host_str().map(String::from));
        let names = [Some(http.address().into()), host, connection.server_name.clone()];
        Ok(Self { names: names.into_iter().flatten().collect(), http })
    }

    /// One after another, in their order.
    pub async fn read(&self, queries: &[MetricQuery]) -> Result<Readings> {
        let mut readings = Readings::new();
        for query in queries {
            let window = query.window.map(|window| format!("[{}s]", window.as_secs())).unwrap_or_default();
            let request =
                Request::get(&["query"]).with("query", Some(format!("{}{window}", query.text.trim())));
            let reply = self.http.call(request).await.map_err(|error| self.explain(&error, query))?;
            readings.push(series(reply, query)?);
        }
        Ok(readings)
    }

    fn explain(&self, error: &HttpError, query: &MetricQuery) -> Error {
        if let (Some(400 | 422), Ok(Refusal { error })) = (error.status(), serde_json::from_str(error.body()))
        {
            return refused(query, &quote(&error));
        }
        let message = error.to_string().replace(&format!(" at {}", self.http.address()), "");
        let message = self.names.iter().fold(message, |text, name| text.replace(name, "[its address]"));
        Error::unavailable(message).hint(match error.is_denied() {
            true => "check --prometheus-token or --prometheus-http-auth",
            false => "check --prometheus-addr and the TLS flags, and that Prometheus is running",
        })
    }
}

fn series(Reply { data, warnings, is_partial }: Reply, query: &MetricQuery) -> Result<Vec<Series>> {
    if let Some(warning) =
        warnings.first().map(String::as_str).or(is_partial.then_some("the result is partial"))
    {
        return Err(Error::unavailable(format!("Prometheus warns of {}: {}", query.about, quote(warning)))
            .hint("a result that may lack series judges nothing; try again, or correct the query"));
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
    Error::usage(format!("{} cannot be used: {why}", query.about)).hint(match query.window {
        Some(_) => "give a counter's name and labels, without rate(), sum() or a range",
        None => "give PromQL whose result is a number, or series with one number each",
    })
}

#[test]
fn a_reply_that_warns_or_has_no_plain_numbers_judges_nothing() {
    let read = |data: &str, more: &str| {
        let reply = format!(r#"{{"status": "success", "data": {{"resultType": {data}}}{more}}}"#);
        let query = MetricQuery { about: "it".into(), text: String::new(), window: None };
        series(serde_json::from_str(&reply).unwrap(), &query).map_err(|error| error.message)
    };
    let scalar = r#""scalar", "result": [1.5, "+Inf"]"#;
    assert_eq!(read(scalar, r#", "infos": ["a remark"]"#).unwrap()[0].samples, [(1500, f64::INFINITY)]);
    assert!(read(scalar, r#", "warnings": ["a store is down"]"#).unwrap_err().ends_with("a store is down"));
    assert!(read(scalar, r#", "isPartial": true"#).unwrap_err().ends_with("partial"));
    let histogram = r#""vector", "result": [{"metric": {}, "histogram": [1, {}]}]"#;
    assert!(read(histogram, "").unwrap_err().ends_with("native histogram"));
    assert!(read(r#""string", "result": [1, "a"]"#, "").unwrap_err().contains("wrong type"));
}
