//! What the clients of Nomad, Docker, Consul and Prometheus share: connections, requests, retries and blocking queries.

mod budget;
mod client;
mod connection;
mod error;
mod feed;
mod join;
mod lines;
mod retry;
mod tally;
mod token;
mod watch;

pub use budget::{few_at_a_time, urgently};
pub use client::{Client, Request, or_default};
pub use connection::{CONSUL, Connection, DOCKER, NOMAD, PROMETHEUS, Product, is_loopback};
pub use error::{HttpError, quote, root_cause};
pub use feed::{Feed, Subscriber, Subscription};
pub use join::join_latest;
pub use lines::Lines;
pub use retry::{Backoff, patiently};
pub use tally::{count_failure, failures};
pub use token::Token;
pub use watch::{Update, Watch};
