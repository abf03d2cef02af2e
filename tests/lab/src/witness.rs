//! A client's view of a service, which shares no code with the product.

use std::{
    net::TcpStream,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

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

    /// Instances that are passing in the catalog and accept a connection. A catalog that cannot be read
    /// serves nobody.
    pub fn reachable(catalog: &Api, service: &str) -> usize {
        let entries = catalog.list(&format!("/v1/health/service/{service}?passing")).unwrap_or_default();
        let connects = |port: &&serde_json::Value| TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
        entries.iter().map(|entry| &entry["Service"]["Port"]).filter(connects).count()
    }
}
