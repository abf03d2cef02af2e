//! Lists the fixed parts of sluicegate's own messages, so that hiding a secret leaves those whole.

use std::{
    collections::BTreeSet,
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    let mut phrases = BTreeSet::new();
    read(Path::new("src"), &mut phrases)?;
    let path = PathBuf::from(env::var("OUT_DIR")?).join("phrases.txt");
    Ok(fs::write(path, Vec::from_iter(phrases).join("\n"))?)
}

fn read(path: &Path, phrases: &mut BTreeSet<String>) -> Result<(), Box<dyn Error>> {
    if path.file_stem().is_some_and(|name| name == "tests" || name == "simulation") {
        return Ok(());
    }
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            read(&entry?.path(), phrases)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path)?;
        let tests =
            ["\n#[test]", "\n#[cfg(test)]\nmod tests {"].iter().filter_map(|start| source.find(start)).min();
        let mut strings = Vec::new();
        list_strings(source[..tests.unwrap_or(source.len())].parse()?, &mut strings);
        // The model names its states in single words. Elsewhere a single word is a key or an ID.
        let is_phrase = |part: &&str| part.contains(' ') || path.starts_with("src/model");
        phrases.extend(strings.iter().flat_map(|text| fixed_parts(text)).filter(is_phrase).map(String::from));
    }
    Ok(())
}

fn list_strings(tokens: TokenStream, strings: &mut Vec<String>) {
    let mut is_attribute = false;
    for token in tokens {
        match &token {
            TokenTree::Group(group) if is_attribute && group.delimiter() == Delimiter::Bracket => {}
            TokenTree::Group(group) => list_strings(group.stream(), strings),
            TokenTree::Literal(literal) => {
                strings
                    .extend(litrs::StringLit::parse(literal.to_string()).map(litrs::StringLit::into_value));
            }
            _ => {}
        }
        is_attribute = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '#' || is_attribute);
    }
}

/// What is left of a format string without its placeholders.
fn fixed_parts(text: &str) -> impl Iterator<Item = &str> {
    text.split('}').filter_map(|part| part.split('{').next()).flat_map(str::lines)
}
