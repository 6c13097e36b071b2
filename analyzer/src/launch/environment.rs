//! The variables that put a job under the library.

use std::env;
use std::path::Path;
use std::process::Command;

pub fn preload(command: &mut Command, library: &Path, run: &Path, options: &[(&str, &str)]) {
    let mut preload = library.as_os_str().to_owned();
    let others = env::var_os("LD_PRELOAD").unwrap_or_default();
    // Ours goes first, to see each call before another tool changes it.
    for other in env::split_paths(&others) {
        if other != library && !other.as_os_str().is_empty() {
            preload.push(":");
            preload.push(other);
        }
    }
    command.env("LD_PRELOAD", preload).env("PINWATCH_DIR", run).envs(options.iter().copied());
}
