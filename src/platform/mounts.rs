//! What a container mounts from its host.

/// Whether two copies can both mount this path for writing, because no data is kept there.
pub fn is_stateless(path: &str) -> bool {
    path.ends_with(".sock")
        || path.ends_with(".socket")
        || ["/etc/localtime", "/etc/timezone"].contains(&path)
}
