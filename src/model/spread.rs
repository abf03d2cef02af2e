//! How a group wants its instances to be spread over nodes.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    /// Nodes that have the same value of it are one zone.
    pub attribute: String,
    /// In percent, by zone. Zones that are not listed share the rest. With none listed, all get the same.
    pub targets: BTreeMap<String, usize>,
}
