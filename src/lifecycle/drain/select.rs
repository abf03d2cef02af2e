//! Which nodes and jobs a person means.

use super::messages::Selection;
use crate::model::{Error, Key, Node, Result};

const MOST_NAMED: usize = 20;

/// As a person would name it.
pub fn job_name([_, _, namespace, id]: &Key) -> String {
    if namespace == "default" { id.clone() } else { format!("{namespace}/{id}") }
}

pub fn is_named([_, _, namespace, id]: &Key, name: &str) -> bool {
    name == id || name == format!("{namespace}/{id}")
}

/// Named ones come in the order given, and others by name. The node that an earlier run had `in_hand` comes first,
/// even while it is down.
pub fn select(
    Selection { names, class, pool }: &Selection,
    mut all: Vec<Node>,
    in_hand: Option<&str>,
) -> Result<Vec<Node>> {
    let is_in_hand = |node: &Node| in_hand == Some(node.id.as_str());
    all.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
    let listing = |nodes: &[&Node]| {
        let named = nodes.iter().take(MOST_NAMED).map(|node| format!("{} ({:.8})", node.name, node.id));
        named.chain((nodes.len() > MOST_NAMED).then(|| "and more".into())).collect::<Vec<String>>().join(", ")
    };
    let (mut chosen, every) = (Vec::<&Node>::new(), Vec::from_iter(&all));
    for name in names {
        let with = |fits: &dyn Fn(&Node) -> bool| {
            Some(Vec::from_iter(all.iter().filter(|it| fits(it)))).filter(|found| !found.is_empty())
        };
        let found = with(&|node| node.name == *name)
            .or_else(|| with(&|node| node.id.starts_with(&name.to_lowercase())));
        match found.as_deref() {
            Some([node]) if chosen.iter().any(|known| known.id == node.id) => {}
            Some([node]) => chosen.push(node),
            Some(nodes) => {
                return Err(Error::usage(format!(
                    "\"{name}\" could be more than one node: {}",
                    listing(nodes)
                ))
                .hint("nothing was changed; give more of its ID"));
            }
            None => {
                return Err(Error::usage(format!(
                    "no node is named \"{name}\", or has an ID that begins with that"
                ))
                .hint(format!("nothing was changed; the nodes are {}", listing(&every))));
            }
        }
    }
    if names.is_empty() {
        let fits = |wanted: &Option<String>, has: &String| wanted.as_ref().is_none_or(|wanted| wanted == has);
        // One that has left for good would never come back from its hook.
        chosen.extend(all.iter().filter(|it| {
            fits(class, &it.class) && fits(pool, &it.pool) && (it.trouble.is_none() || is_in_hand(it))
        }));
    }
    if chosen.is_empty() {
        let asked = [("class", class), ("pool", pool)]
            .map(|(what, name)| Some(format!("{what} \"{}\"", name.as_ref()?)));
        return Err(Error::usage(format!(
            "no ready node is in {}",
            Vec::from_iter(asked.into_iter().flatten()).join(" and ")
        ))
        .hint("nothing was changed; `nomad node status` lists the nodes"));
    }
    chosen.sort_by_key(|node| !is_in_hand(node));
    Ok(chosen.into_iter().cloned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_down_is_left_out_unless_its_hook_took_it_down() {
        let node = |id: &str, trouble: Option<&str>| Node {
            id: id.into(),
            name: id.into(),
            trouble: trouble.map(String::from),
            ..Node::default()
        };
        let chosen = |in_hand| {
            let all = vec![node("a", None), node("b", Some("down")), node("c", Some("down"))];
            select(&Selection::default(), all, in_hand)
                .unwrap()
                .into_iter()
                .map(|it| it.id)
                .collect::<String>()
        };
        assert_eq!([chosen(None), chosen(Some("c"))], ["a", "ca"]);
    }
}
