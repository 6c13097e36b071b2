//! `syscall`, for the mapping calls that pass libc's own functions by, and the calls by which the job
//! starts a userfaultfd. A mapping can be under only one, so the kernel monitor gives way.

use libc::{SYS_brk, SYS_ioctl, SYS_madvise, SYS_mmap, SYS_mremap, SYS_munmap};
use libc::{SYS_shmat, SYS_shmdt, SYS_userfaultfd};
use pinwatch_trace::facts;

use crate::dispatch::entry::export_hidden;
use crate::dispatch::{Binding, Call, Hook};
use crate::host::Code;
use crate::host::monitor::Obstacle;
use crate::os::thread::Thread;
use crate::os::{elf, userfault};
use crate::session;

const FAILED: usize = usize::MAX;

static SYSCALL: Binding =
    Binding::new(&Hook { symbol: "syscall", name: "syscall", run: syscall, if_missing: FAILED });
static IOCTL: Binding = Binding::new(&Hook {
    symbol: "ioctl",
    name: "ioctl",
    run: |call| control(call, call.int(1)),
    if_missing: FAILED,
});

export_hidden!("syscall", SYSCALL, 0 in [
    SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise, SYS_brk, SYS_shmat, SYS_shmdt, SYS_userfaultfd,
    SYS_ioctl
]);
export_hidden!("ioctl", IOCTL, 1 in [userfault::API]);

/// Done early, since until then every call enters the hook.
pub fn resolve() {
    SYSCALL.real();
    IOCTL.real();
}

fn syscall(call: &mut Call) -> usize {
    match call.int(0).into() {
        libc::SYS_userfaultfd => {
            let fd = call.forward();
            if fd != FAILED {
                give_way(call);
            }
            fd
        }
        libc::SYS_ioctl => control(call, call.int(2)),
        _ if is_programs(call) => super::mapping::raw(call),
        _ => call.forward(),
    }
}

/// A cache's hook makes the system call for the function of libc that it has replaced.
fn is_programs(call: &Call) -> bool {
    let code = || session::record(|it| it.host().stacks.code_at(call.return_address() as u64));
    !Thread::current().releasing.get() && matches!(code(), Some(Code::Program | Code::Unknown))
}

fn control(call: &Call, request: i32) -> usize {
    if request as u32 == userfault::API {
        give_way(call);
    }
    call.forward()
}

fn give_way(call: &Call) {
    session::end_monitor(Obstacle::OtherMonitor);
    let is_libfabric = |object: &elf::Object| object.file_name().starts_with(b"libfabric");
    if elf::with_object_at(call.return_address(), is_libfabric) == Some(true) {
        session::record(|tracker| tracker.fact(facts::LIBFABRIC_USERFAULTFD, ""));
    }
}
