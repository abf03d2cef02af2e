//! Holds the manual's links to pages and headings that exist, and its examples to flags that exist.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use regex::Regex;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        [root.to_owned(), root.join("docs")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let pages =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let mut broken = Vec::new();
    for (path, text) in pages() {
        for found in link.captures_iter(&text) {
            let file = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has_heading = |wanted: regex::Match| {
                let page = fs::read_to_string(&file).unwrap();
                page.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            if !file.exists() || !found.get(2).is_none_or(has_heading) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_example_names_a_command_and_flags_that_exist() {
    let example = Regex::new(r"(?m)(?:^|^\$ |`)sluicegate ([a-z]+) ([^`#\n]*)").unwrap();
    let flag = Regex::new(r"(?:^| )(--[a-z0-9-]+)").unwrap();
    let mut checked = 0;
    for (path, text) in pages() {
        // A sentence can begin with the program's name too.
        for found in
            example.captures_iter(&text).filter(|found| flag.is_match(&found[2]) && !found[2].contains(". "))
        {
            let help =
                Command::new(env!("CARGO_BIN_EXE_sluicegate")).args([&found[1], "--help"]).output().unwrap();
            let help = String::from_utf8(help.stdout).unwrap();
            for name in flag.captures_iter(&found[2]) {
                assert!(
                    flag.captures_iter(&help).any(|it| it[1] == name[1]),
                    "{}: {}",
                    path.display(),
                    &found[0]
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 50, "only {checked} flags were found");
}
