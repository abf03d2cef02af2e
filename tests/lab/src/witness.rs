//! A client's view of a service, which shares no code with the product.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::Value;

use crate::Api;

/// Records the fewest instances of a service that a client could reach.
pub struct Witness {
    stop: Sender<()>,
    fewest: JoinHandle<usize>,
}

impl Witness {
    pub fn watch(catalog: &Api, service: &str) -> Self {
        let (catalog, service) = (catalog.clone(), service.to_owned());
        let (stop, stopped) = mpsc::channel();
        let mut fewest = Self::reachable(&catalog, &service);
        let fewest = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                fewest = fewest.min(Self::reachable(&catalog, &service));
            }
            fewest
        });
        Self { stop, fewest }
    }

    pub fn fewest(self) -> usize {
        drop(self.stop);
        self.fewest.join().unwrap()
    }

    /// Counts the instances that pass in the catalog and answer. A catalog that cannot be read serves nobody.
    pub fn reachable(catalog: &Api, service: &str) -> usize {
        let entries = catalog.list(&format!("/v1/health/service/{service}?passing")).unwrap_or_default();
        entries.iter().filter(|entry| Self::answers(entry)).count()
    }

    /// Whether the instance behind an entry answers. Once an allocation has stopped, Nomad may give its port to another
    /// while a stale entry still names it. So a service that names its allocation must name the entry's.
    pub fn answers(entry: &Value) -> bool {
        let service = &entry["Service"];
        let Ok(mut stream) = TcpStream::connect(format!("127.0.0.1:{}", service["Port"])) else {
            return false;
        };
        let Some(owner) = service["ID"].as_str().and_then(|id| id.strip_prefix("_nomad-task-")) else {
            return true;
        };
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let mut reply = String::new();
        let _ = stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply));
        let named = reply.lines().find_map(|line| line.strip_prefix("Allocation: "));
        !reply.is_empty() && named.is_none_or(|id| owner.starts_with(id))
    }
}
