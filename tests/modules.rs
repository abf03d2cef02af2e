//! Holds imports to the order of modules that docs/architecture.md gives.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension().unwrap_or_default() == "rs").then(|| path.into())),
    }
}

/// The first name of each path that begins with `crate::`.
fn imports(source: &str) -> Vec<String> {
    let name =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names: Vec<String> = Vec::new();
    for rest in source.split("crate::").skip(1) {
        names.push(name(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => names.push(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn imports_are_found_at_the_top_of_a_list_only() {
    let source = "use crate::{\n gate::{a, b},\n http,\n};\nfn f() { crate::cli::g(x, y) }";
    assert_eq!(imports(source), ["gate", "http", "cli"]);
}

#[test]
fn a_module_imports_only_from_those_to_its_left() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let order = manual.lines().find(|line| line.starts_with("model ←")).unwrap();
    let rank =
        |module: &str| order.split(" ← ").position(|level| level.split(", ").any(|name| name == module));
    let folders = fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path());
    for folder in folders.filter(|path| path.is_dir()) {
        let module = folder.file_name().unwrap().to_str().unwrap();
        // The simulation has no I/O, so it stands just after `lifecycle`.
        let own = rank(if module == "simulation" { "http" } else { module }).expect(module);
        for file in sources(&folder) {
            for import in imports(&fs::read_to_string(&file).unwrap()) {
                let is_allowed =
                    import == module || import == "fuzz" || rank(&import).is_some_and(|rank| rank < own);
                assert!(is_allowed, "{} imports {import}", file.display());
            }
        }
    }
}
