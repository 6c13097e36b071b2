use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let pass = |argument: &str| println!("cargo::rustc-link-arg-cdylib={argument}");
    let is_arm = variable("CARGO_CFG_TARGET_ARCH") == "aarch64";

    // glibc's oldest version, under which the mapping calls are exported. It must be the first one:
    // a caller that names no version binds to a hidden symbol only under that one.
    let version = if is_arm { "GLIBC_2.17" } else { "GLIBC_2.2.5" };
    // zig links with this script alone and drops rustc's, so what that would hide is listed too.
    let script = format!("{version} {{ local: pinwatch_*; rust_*; _R*; _ZN*; }};\n");
    let path = format!("{}/versions.map", variable("OUT_DIR"));
    std::fs::write(&path, script).expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed=build.rs");
    pass(&format!("-Wl,--version-script={path}"));
    // Other libraries hold pointers into this one: thunks, callbacks and fork handlers.
    pass("-Wl,-z,nodelete");

    if env::var("RUSTC_LINKER").is_ok_and(|linker| linker.contains("zigcc")) {
        pass(&shared_unwinder(variable("HOST") != variable("TARGET")));
    } else if is_arm {
        // GNU ld refuses our script beside rustc's, and only on x86-64 is lld rustc's default.
        match lld_directory(&variable("RUSTC"), &variable("HOST")) {
            Some(directory) => {
                pass(&format!("-B{}", directory.display()));
                pass("-fuse-ld=lld");
            }
            None => pass(&format!("-B{}", wrap_gnu_ld(variable("OUT_DIR")))),
        }
    }
}

fn output_of(program: &str, argument: &str) -> String {
    let answer = Command::new(program).arg(argument).output();
    let answer = answer.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    String::from_utf8_lossy(&answer.stdout).trim().to_owned()
}

/// zig would link in an unwinder of its own. The job's exceptions and cancellations pass through
/// our frames under libgcc's, and a mix of the two crashes.
fn shared_unwinder(is_cross: bool) -> String {
    let compiler = if is_cross { "aarch64-linux-gnu-gcc" } else { "cc" };
    let path = output_of(compiler, "-print-file-name=libgcc_s.so.1");
    assert!(Path::new(&path).is_absolute(), "{compiler} cannot find libgcc_s.so.1");
    path
}

/// A Rust from rustup has an lld of its own.
fn lld_directory(rustc: &str, host: &str) -> Option<PathBuf> {
    let own = format!("{}/lib/rustlib/{host}/bin/gcc-ld", output_of(rustc, "--print=sysroot"));
    let search = env::var_os("PATH").unwrap_or_default();
    let mut directories = [own.into()].into_iter().chain(env::split_paths(&search));
    directories.find(|it: &PathBuf| it.join("ld.lld").exists())
}

/// Puts an `ld` into `directory` that links with our version script alone, as zig does. A refusal
/// would come only after minutes, since cargo runs the analyzer's build script among the last.
fn wrap_gnu_ld(directory: String) -> String {
    let compiler = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    let real = output_of(&compiler, "-print-prog-name=ld").replace('\'', r"'\''");
    let script = format!(
        r#"#!/bin/sh
for word; do
    shift
    case $word in
    */versions.map) ;;
    --version-script=*) continue ;;
    esac
    set -- "$@" "$word"
done
exec '{real}' "$@"
"#
    );
    let path = format!("{directory}/ld");
    std::fs::write(&path, script).expect("OUT_DIR is writable");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).expect("the file is ours");
    directory
}
