//! Tells a signal that was sent to pinwatch from one that was sent to its whole process group.
//!
//! `timeout` sends both. A launcher that gets a signal twice gives up its clean-up, and nothing in a
//! signal says which kind it is. So an idle child in the same group is asked whether it got one too.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// Two signals this close together are taken for one.
const WINDOW: Duration = Duration::from_millis(100);

pub struct GroupListener {
    child: UnixStream,
    latest: Option<(i32, Instant)>,
}

impl GroupListener {
    /// The child ends when this is dropped, or pinwatch dies.
    pub fn start(signals: &[i32]) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: the child makes only system calls, on its own copies of these variables.
        unsafe {
            if libc::fork() == 0 {
                libc::close(ours.as_raw_fd());
                (0..=2).for_each(|fd| _ = libc::close(fd));
                libc::sigprocmask(libc::SIG_BLOCK, &set_of(signals), std::ptr::null_mut());
                let patience = libc::timespec { tv_sec: 0, tv_nsec: WINDOW.as_nanos() as _ };
                let mut signal = [0];
                while (&theirs).read_exact(&mut signal).is_ok() {
                    let wanted = set_of(&[signal[0].into()]);
                    let has_come = libc::sigtimedwait(&wanted, std::ptr::null_mut(), &patience) > 0;
                    let _ = (&theirs).write_all(&[has_come.into()]);
                }
                libc::_exit(0);
            }
        }
        Ok(Self { child: ours, latest: None })
    }

    /// Whether the process `pid` has got `signal` as a member of the group.
    pub fn has_reached(&mut self, pid: libc::pid_t, signal: i32) -> bool {
        let is_echo = self.latest.is_some_and(|(it, when)| it == signal && when.elapsed() < WINDOW);
        let mut answer = [0];
        let _ =
            self.child.write_all(&[signal as u8]).and_then(|()| self.child.read_exact(&mut answer));
        self.latest = (answer == [1]).then(|| (signal, Instant::now()));
        // SAFETY: takes no pointers.
        (is_echo || answer == [1]) && unsafe { libc::getpgid(pid) == libc::getpgrp() }
    }
}

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a zeroed set is empty, and these calls only change it.
    unsafe {
        let mut set = std::mem::zeroed();
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}
