//! How the command of a run ended, which is kept in a file beside its traces.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

const FILE: &str = "job.status";
const MAX_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    status: Option<i32>,
    signal: Option<i32>,
    /// A signal that told the command to end. Hydra then exits with 0.
    interrupted_by: Option<i32>,
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), String::from)
}

impl Outcome {
    pub(super) fn new(status: ExitStatus, interrupted_by: Option<i32>) -> Self {
        Self { status: status.code(), signal: status.signal(), interrupted_by }
    }

    /// `None` while the command runs, and for a run that `record` did not wait for.
    pub fn read(run: &Path) -> Option<Self> {
        let path = Some(run.join(FILE)).filter(|path| path.is_file())?;
        serde_json::from_reader(io::BufReader::new(File::open(path).ok()?.take(MAX_BYTES))).ok()
    }

    pub(super) fn write(&self, run: &Path) -> io::Result<()> {
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(run.join(FILE))?;
        io::Write::write_all(&mut file, &serde_json::to_vec(self)?)
    }

    pub fn failure(&self) -> Option<String> {
        match (self.status, self.signal) {
            (Some(0), _) => None,
            (_, Some(signal)) => {
                Some(format!("the job was ended by signal {signal} ({})", signal_name(signal)))
            }
            (code, None) => Some(format!("the job failed with exit status {}", code.unwrap_or(-1))),
        }
    }

    pub fn interruption(&self) -> Option<String> {
        Some(format!("the job was interrupted by {}", signal_name(self.interrupted_by?)))
    }

    /// Ends this process as the command ended, but leaves no core of its own.
    pub fn imitate(&self) -> ! {
        if let Some(signal) = self.signal {
            // SAFETY: these take no pointers, and the process is about to end.
            unsafe {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        std::process::exit(self.status.or(self.signal.map(|it| 128 + it)).unwrap_or(1))
    }
}
