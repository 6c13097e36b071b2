//! Builds the interposer, so that the one installed binary carries it.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    // Above the profile's directory, so that debug, release and lint builds share one library.
    let out = PathBuf::from(variable("OUT_DIR"));
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("interposer");

    let status = Command::new(variable("CARGO"))
        .args(["build", "--profile", "preload", "--manifest-path"])
        .arg(workspace.join("interposer/Cargo.toml"))
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("--target-dir")
        .arg(&target_dir)
        // Under clippy this would lint the library in place of building it.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the interposer did not build");

    let built = target_dir.join(variable("TARGET")).join("preload/libpinwatch_interposer.so");
    std::fs::copy(built, out.join("libpinwatch.so")).expect("the library was just built");
    for input in ["interposer", "trace/src", "tracker/src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
}
