//! How a group wants its instances to be spread over nodes.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    /// A node attribute. Nodes that have the same value for it form one zone.
    pub attribute: String,
    /// Each zone's share in percent. Zones that are not listed share the rest. With none listed, all get the same.
    pub targets: BTreeMap<String, usize>,
}
