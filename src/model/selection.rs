//! The targets that a supervisor is responsible for.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::Key;

/// A choice of targets by lists of globs. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    platforms: Vec<String>,
    /// An empty list of `namespaces` or of `names` selects everything.
    namespaces: Vec<String>,
    names: Vec<String>,
    /// The names of the targets for which the supervisor gates every deployment. An empty list selects nothing.
    adopted: Vec<String>,
}

impl Selection {
    /// Each string may hold several globs, with commas between them.
    pub fn new(platforms: Vec<&str>, namespaces: &[String], names: &[String], adopted: &[String]) -> Self {
        let globs = |lists: &[String]| {
            let globs = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
            globs.filter(|glob| !glob.is_empty()).map(String::from).collect()
        };
        let platforms = platforms.into_iter().map(String::from).collect();
        Self { platforms, namespaces: globs(namespaces), names: globs(names), adopted: globs(adopted) }
    }

    pub fn has(&self, key: &Key) -> bool {
        self.has_platform(&key[0]) && self.has_name(key)
    }

    pub fn has_platform(&self, name: &str) -> bool {
        self.platforms.iter().any(|platform| platform == name)
    }

    pub fn adopts(&self, key: &Key) -> bool {
        self.has(key) && any_fits(&self.adopted, &key[3])
    }

    /// Whether this supervisor reports on the target. No supervisor gates Swarm, so any may report on a Swarm service.
    pub fn tells_of(&self, key: &Key) -> bool {
        self.has(key) || key[0] == "swarm" && self.has_name(key)
    }

    fn has_name(&self, [_, _, namespace, name]: &Key) -> bool {
        let fits = |globs: &[String], text: &str| globs.is_empty() || any_fits(globs, text);
        fits(&self.namespaces, namespace) && fits(&self.names, name)
    }
}

fn any_fits(globs: &[String], text: &str) -> bool {
    globs.iter().any(|glob| WildMatch::new(glob).matches(text))
}
