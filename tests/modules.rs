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

/// Every path in a list such as `a::{b, c::{d, e}}`.
fn paths(list: &str) -> Vec<String> {
    let Some((start, inner)) = list.split_once('{') else { return vec![list.into()] };
    let mut depth = 0;
    let at_top = |c: char| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    };
    inner[..inner.len() - 1]
        .split(at_top)
        .filter(|item| !item.is_empty())
        .flat_map(paths)
        .map(|path| format!("{start}{path}"))
        .collect()
}

/// The files of `lifecycle` that this one imports from. A folder's `mod.rs` counts as importing what it passes on.
fn files_imported(file: &Path, src: &Path) -> Vec<PathBuf> {
    let own = if file.ends_with("mod.rs") { file.parent().unwrap().into() } else { file.with_extension("") };
    let source = fs::read_to_string(file).unwrap();
    let lists =
        source.split(';').filter_map(|item| item.rsplit_once("\nuse ").or(item.rsplit_once("\npub use ")));
    let file_of = |path: String| {
        let (mut folder, mut found) = (own.clone(), None);
        for part in path.split("::") {
            folder = match part {
                "crate" => src.into(),
                "super" => folder.parent()?.into(),
                "self" => folder,
                name => folder.join(name),
            };
            let Some(file) =
                [folder.with_extension("rs"), folder.join("mod.rs")].into_iter().find(|it| it.exists())
            else {
                continue;
            };
            found = Some(file);
        }
        found.filter(|found| found.starts_with(src.join("lifecycle")) && found != file)
    };
    let is_ours =
        |path: &String| ["crate::", "super::", "self::"].iter().any(|start| path.starts_with(start));
    lists
        .flat_map(|(_, list)| paths(&list.replace(char::is_whitespace, "")))
        .filter(is_ours)
        .filter_map(file_of)
        .collect()
}

#[test]
fn no_files_of_lifecycle_import_each_other_in_a_circle() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let is_source = |file: &PathBuf| !file.strip_prefix(&src).unwrap().to_string_lossy().contains("tests");
    let files = sources(&src.join("lifecycle")).into_iter().filter(is_source);
    let mut left: Vec<(Vec<PathBuf>, PathBuf)> =
        files.map(|file| (files_imported(&file, &src), file)).collect();
    let of_adopt = &left.iter().find(|(_, file)| file.ends_with("adopt.rs")).unwrap().0;
    assert_eq!(*of_adopt, [src.join("lifecycle/plan/steps.rs")]);
    // Whatever imports nothing that is left is in no circle.
    while let Some(free) =
        left.iter().position(|(imports, _)| left.iter().all(|(_, other)| !imports.contains(other)))
    {
        left.remove(free);
    }
    assert_eq!(Vec::from_iter(left.iter().map(|(_, file)| file)), Vec::<&PathBuf>::new());
}
