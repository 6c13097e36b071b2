fn main() {
    let directory = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::rerun-if-changed=versions.map");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={directory}/versions.map");
    // Other libraries hold pointers into this one: thunks, callbacks and fork handlers.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
