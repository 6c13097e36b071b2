use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    let directory = env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={directory}/versions.map");
    // Other libraries hold pointers into this one: thunks, callbacks and fork handlers.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    if env::var("RUSTC_LINKER").is_ok_and(|linker| linker.contains("zigcc")) {
        println!("cargo::rustc-link-arg-cdylib={}", shared_unwinder());
    }
}

/// zig would link in an unwinder of its own. The job's exceptions and cancellations pass through
/// our frames under libgcc's, and a mix of the two crashes.
fn shared_unwinder() -> String {
    let answer = Command::new("cc").arg("-print-file-name=libgcc_s.so.1").output();
    let path = String::from_utf8_lossy(&answer.expect("cc can be run").stdout).trim().to_owned();
    assert!(Path::new(&path).is_absolute(), "cc cannot find libgcc_s.so.1");
    path
}
