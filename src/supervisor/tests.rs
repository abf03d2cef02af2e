//! Tests the supervisor against a real Consul and a fake platform, for faults that no real platform can be made to
//! show.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;
use sluicegate_lab::Lab;
use tokio::sync::mpsc;

use super::*;
use crate::{
    consul::{Consul, store::Store},
    engine::Gatekeeper,
    http::Connection,
    model::{Error, Host, Inventory, Key, Observed, Result, Secrets},
    platform::{Candidate, Locator},
};

/// A platform that panics for one target, and sends the name of each target that is located to the test.
struct Buggy(mpsc::UnboundedSender<String>);

#[async_trait]
impl Platform for Buggy {
    fn name(&self) -> &'static str {
        "buggy"
    }

    fn watch(&self) -> BoxStream<'static, Observed<Vec<Candidate>>> {
        let candidate = |name: &str| Candidate {
            withholds_instances: false,
            key: ["buggy", "r", "n", name].map(String::from),
            rollout: name.into(),
            token: name.into(),
        };
        stream::iter([Ok(vec![candidate("panics"), candidate("sound")])]).chain(stream::pending()).boxed()
    }

    async fn locate(&self, key: &Key) -> Result<Arc<dyn Locator>> {
        self.0.send(key[3].clone()).unwrap();
        assert_ne!(key[3], "panics", "on purpose");
        Err(Error::unavailable("not yet"))
    }

    async fn inventory(&self) -> Result<Inventory> {
        unreachable!()
    }

    async fn remove_host(&self, _: &Host) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn a_panic_stops_neither_other_targets_nor_the_next_try() {
    let lab = Lab::start().unwrap();
    let connection = Connection { address: Some(lab.catalog.address.clone()), ..Connection::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let store = Store::new(&Consul::new(&connection, None, None).unwrap(), "sluicegate");
        let (log, (sender, mut asked)) = (Log::new(false, Secrets::default()), mpsc::unbounded_channel());
        let setup = Setup {
            platforms: vec![Arc::new(Buggy(sender))],
            selection: Selection::new(vec!["buggy"], &[], &[], &[]),
            roll_back: Box::new(|_, _, _| unreachable!()),
            hooks: Hooks::default(),
            audit: None,
            notifier: Notifier::start(Vec::new(), Duration::MAX, None, &Secrets::default(), &log),
            log,
        };
        tokio::spawn(Supervisor::new(Gatekeeper::new(store, Secrets::default()), setup).run());
        let mut seen: Vec<String> = Vec::new();
        while ["panics", "sound"].iter().any(|name| seen.iter().filter(|seen| seen == name).count() < 3) {
            seen.push(tokio::time::timeout(Duration::from_secs(100), asked.recv()).await.unwrap().unwrap());
        }
    });
}
