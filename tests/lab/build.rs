//! Compiles the lab's own programs, so that any test can use them without a second `cargo` run.

use std::{env, error::Error, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    for program in ["keeper", "sample_service"] {
        let source = format!("programs/{program}.rs");
        println!("cargo::rerun-if-changed={source}");
        let status = Command::new(env::var("RUSTC")?)
            .args(["--edition=2024", "-Cstrip=symbols", "--target", &env::var("TARGET")?])
            .args(["--out-dir", &env::var("OUT_DIR")?, &source])
            .status()?;
        if !status.success() {
            return Err(format!("{source} does not compile").into());
        }
    }
    Ok(())
}
