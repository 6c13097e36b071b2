//! A private temporary directory that is also removed when the command is interrupted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{io, mem, ptr, thread};

use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tempfile::TempDir;

pub const PREFIX: &str = ".pinwatch-scratch-";

pub fn create_in(parent: &Path) -> io::Result<TempDir> {
    let caught = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|&it| !is_ignored(it));
    let mut signals = Signals::new(caught)?;
    let directory = tempfile::Builder::new()
        .prefix(PREFIX)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    let path = directory.path().to_owned();
    thread::Builder::new().name("cleanup".into()).spawn(move || {
        // Once SIGXFSZ is caught, a write past `ulimit -f` fails like any other.
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            // The other threads may still be adding files.
            let _ = (0..100).find(|_| fs::remove_dir_all(&path).is_ok() || !path.exists());
            let _ = emulate_default_handler(signal);
        }
    })?;
    Ok(directory)
}

/// As under `nohup`.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
