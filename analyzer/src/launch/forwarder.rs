//! Passes the signals that pinwatch gets on to its job.

use std::io;
use std::thread::{self, JoinHandle};

use signal_hook::consts::signal::*;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use signal_hook::low_level::siginfo::Cause;

use super::group_listener::GroupListener;

const FORWARDED: [i32; 11] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGTSTP, SIGCONT,
];
const INTERRUPTING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Forwarder {
    signals: Handle,
    thread: JoinHandle<Option<i32>>,
}

impl Forwarder {
    pub fn start(job: libc::pid_t) -> io::Result<Self> {
        let mut signals = SignalsInfo::<WithOrigin>::new(FORWARDED)?;
        let (handle, mut group) = (signals.handle(), GroupListener::start(&FORWARDED)?);
        let forward = move || {
            let mut interrupted_by = None;
            for origin in signals.forever() {
                let has_arrived = group.has_reached(job, origin.signal);
                // What the terminal sends has reached the job already.
                if matches!(origin.cause, Cause::Sent(_)) && !has_arrived {
                    // SAFETY: takes no pointers.
                    unsafe { libc::kill(job, origin.signal) };
                }
                if origin.signal == SIGTSTP {
                    let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
                } else if INTERRUPTING.contains(&origin.signal) {
                    interrupted_by = Some(origin.signal);
                }
            }
            interrupted_by
        };
        Ok(Self { signals: handle, thread: thread::Builder::new().spawn(forward)? })
    }

    /// Returns the latest signal that told the job to end.
    pub fn end(self) -> Option<i32> {
        self.signals.close();
        self.thread.join().ok().flatten()
    }
}
