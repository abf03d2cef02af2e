//! The download route, against a local stand-in for HashiCorp's release server.

use std::{
    fs,
    io::{Cursor, Write},
    os::unix::fs::PermissionsExt,
};

use sha2::{Digest, Sha256};
use sluicegate_lab::{
    install::{Sources, archive_name},
    relay::{Relay, Reply},
};
use tempfile::{TempDir, tempdir};

fn releases(tampered: bool) -> (Relay, TempDir, Sources) {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("tool", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"the program").unwrap();
    let mut archive = zip.finish().unwrap().into_inner();
    let file = archive_name("tool", "1.2.3").unwrap();
    let sums = format!("00  tool_1.2.3_plan9_386.zip\n{}  {file}\n", hex::encode(Sha256::digest(&archive)));
    if tampered {
        archive.push(0);
    }
    let server = Relay::start(move |request| match request.target.strip_prefix("/tool/1.2.3/")? {
        "tool_1.2.3_SHA256SUMS" => Some(Reply::new(200, sums.clone())),
        name => (name == file).then(|| Reply::new(200, archive.clone())),
    })
    .unwrap();
    let home = tempdir().unwrap();
    let sources = Sources {
        path: home.path().into(),
        releases: server.address.clone(),
        folder: home.path().join("lab"),
    };
    (server, home, sources)
}

#[test]
fn a_release_is_downloaded_once() {
    let (server, _home, sources) = releases(false);
    let program = sources.find("tool", "1.2.3").unwrap();
    assert_eq!(fs::read(&program).unwrap(), b"the program");
    assert_eq!(program.metadata().unwrap().permissions().mode() & 0o111, 0o111);
    assert_eq!(sources.find("tool", "1.2.3").unwrap(), program);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn an_archive_that_fails_its_checksum_is_not_installed() {
    let (_server, _home, sources) = releases(true);
    let error = sources.find("tool", "1.2.3").unwrap_err();
    assert!(format!("{error:#}").contains("does not match its checksum"), "{error:#}");
    assert!(!sources.folder.join("tool-1.2.3").exists());
}

#[test]
fn a_program_on_path_is_used_as_it_is() {
    let (server, home, sources) = releases(false);
    fs::write(home.path().join("tool"), "").unwrap();
    assert_eq!(sources.find("tool", "1.2.3").unwrap(), home.path().join("tool"));
    assert!(server.requests().is_empty());
}
