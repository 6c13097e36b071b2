//! Buffers that are released by one route, and then get their address back.

use std::ffi::{c_int, c_long, c_void};
use std::fs::File;
use std::hint::black_box;
use std::os::fd::{AsRawFd, FromRawFd};
use std::{io, slice};

use anyhow::{Context, Result, ensure};
use libc::{
    MADV_DONTNEED, MAP_FAILED, MAP_FIXED, PROT_NONE, SYS_brk, SYS_madvise, SYS_mmap, SYS_munmap,
};
use libloading::os::unix::Library;

use super::cuda;
use crate::doctor::stack::routes::{MESSAGE_BYTES as SIZE, Way};

type Address = *mut c_void;

/// An address range far from other mappings. Each buffer has its own slot, so none affects another.
const ARENA: usize = 0x2000_0000_0000;
const SLOT_BYTES: usize = 16 << 20;
const ABOVE_MMAP_THRESHOLD: usize = 64 << 20;
const HEAP_BLOCK: usize = 16 << 20;
const GLIBC_MMAP_MAX: c_int = 65536;
const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
const ELSEWHERE: &str = "the address did not come back";

/// Owns `SIZE` bytes at `start`.
pub struct Buffer {
    way: Way,
    start: Address,
    file: Option<File>,
}

fn check(call: &'static str, has_worked: bool) -> Result<()> {
    if has_worked { Ok(()) } else { Err(io::Error::last_os_error()).context(call) }
}

impl Buffer {
    pub fn allocate(way: Way, slot: usize) -> Result<Self> {
        let (at, mut file) = ((ARENA + slot * SLOT_BYTES) as Address, None);
        // SAFETY: each call makes new memory, and replaces none.
        let start = unsafe {
            match way {
                Way::Free => libc::malloc(ABOVE_MMAP_THRESHOLD),
                Way::Trim => {
                    open_heap_hole();
                    malloc_in_heap(HEAP_BLOCK)
                }
                Way::RawTrim => {
                    open_heap_hole();
                    let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
                    libc::sbrk(((libc::sbrk(0) as usize).wrapping_neg() % page) as isize);
                    libc::sbrk(SIZE as isize)
                }
                Way::Shmdt => attach(at)?,
                Way::Punch | Way::Ftruncate => {
                    // The wheel's glibc 2.17 has no wrapper for it.
                    let (name, flags) = (c"pinwatch".as_ptr(), libc::MFD_CLOEXEC);
                    let descriptor = libc::syscall(libc::SYS_memfd_create, name, flags) as i32;
                    check("memfd_create", descriptor >= 0)?;
                    file.insert(File::from_raw_fd(descriptor)).set_len(SIZE as u64)?;
                    libc::mmap(at, SIZE, READ_WRITE, libc::MAP_SHARED, descriptor, 0)
                }
                Way::CudaFreeHost => cuda::start().and_then(|()| cuda::allocate())?,
                _ => map_at(at)?,
            }
        };
        check("allocating", !start.is_null() && start != MAP_FAILED)?;
        Ok(Self { way, start, file })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the buffer owns them, and a failed `recycle` leaves no buffer.
        unsafe { slice::from_raw_parts_mut(black_box(self.start).cast(), SIZE) }
    }

    pub fn recycle(self) -> Result<Self> {
        let start = self.start;
        // SAFETY: each route releases only this buffer, by the counterpart of what allocated it.
        let again = unsafe {
            match self.way {
                Way::Pool => start,
                Way::Free | Way::Trim => reallocate(start, self.way),
                Way::Munmap | Way::Deepbind | Way::SyscallMunmap | Way::RawMunmap => {
                    unmap(start, self.way).and_then(|()| map_at(start))?
                }
                Way::Fixed | Way::RawFixed => {
                    overlay(start, PROT_NONE, self.way);
                    overlay(start, READ_WRITE, self.way)
                }
                Way::Madvise => check("madvise", libc::madvise(start, SIZE, MADV_DONTNEED) == 0)
                    .map(|()| start)?,
                Way::RawMadvise => {
                    raw_syscall(SYS_madvise, start, MADV_DONTNEED, 0);
                    start
                }
                Way::Mremap => {
                    // Growing into a neighbour forces the pages to move.
                    map_at(start.add(SIZE))?;
                    let moved = libc::mremap(start, SIZE, 2 * SIZE, libc::MREMAP_MAYMOVE);
                    check("mremap", moved != MAP_FAILED).and_then(|()| map_at(start))?
                }
                Way::Shmdt => {
                    check("shmdt", libc::shmdt(start) == 0).and_then(|()| attach(start))?
                }
                Way::RawTrim => {
                    // The break ends up where it was, so libc's copy of it stays true.
                    ensure!(libc::sbrk(0) == start.add(SIZE), "the heap grew meanwhile");
                    raw_syscall(SYS_brk, start, 0, 0);
                    raw_syscall(SYS_brk, start.add(SIZE), 0, 0).wrapping_sub(SIZE)
                }
                Way::Punch | Way::Ftruncate => self.empty_file().map(|()| start)?,
                Way::CudaFreeHost => cuda::free(start).and_then(|()| cuda::allocate())?,
            }
        };
        ensure!(again == start, ELSEWHERE);
        Ok(Self { start: again, ..self })
    }

    /// Lets a cache unlock the pages. Outside the arena, the address would be used again.
    pub fn retire(self) {
        if (self.start as usize).checked_sub(ARENA).is_some_and(|at| at < 1024 * SLOT_BYTES) {
            // SAFETY: the buffer is its own mapping, and ends here.
            unsafe { libc::munmap(self.start, SIZE) };
        }
    }

    fn empty_file(&self) -> Result<()> {
        let file = self.file.as_ref().context("the buffer has no file")?;
        if self.way == Way::Ftruncate {
            return Ok(file.set_len(0).and_then(|()| file.set_len(SIZE as u64))?);
        }
        let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: takes no pointers.
        check("fallocate", unsafe { libc::fallocate(file.as_raw_fd(), punch, 0, SIZE as _) } == 0)
    }
}

/// The address is only a hint, because `MAP_FIXED` would alert the caches' hooks.
fn map_at(at: Address) -> Result<Address> {
    // SAFETY: replaces nothing.
    let start = unsafe { libc::mmap(at, SIZE, READ_WRITE, ANONYMOUS, -1, 0) };
    check("mmap", start != MAP_FAILED)?;
    ensure!(start == at, "the address is taken");
    Ok(start)
}

fn attach(at: Address) -> Result<Address> {
    // SAFETY: replaces nothing. The segment goes away with its last mapping.
    unsafe {
        let segment = libc::shmget(libc::IPC_PRIVATE, SIZE, 0o600);
        check("shmget", segment >= 0)?;
        let attached = check("shmat", libc::shmat(segment, at, 0) == at);
        libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
        attached.map(|()| at)
    }
}

fn malloc_in_heap(bytes: usize) -> Address {
    // SAFETY: none of these takes a pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        let block = black_box(libc::malloc(bytes));
        libc::mallopt(libc::M_MMAP_MAX, GLIBC_MMAP_MAX);
        block
    }
}

/// Leaves a hole for MPI's blocks, which would otherwise land above the buffer and stop the heap
/// from shrinking. A second block keeps the hole from merging with the top.
fn open_heap_hole() {
    let (hole, _fence) = (malloc_in_heap(HEAP_BLOCK / 2), malloc_in_heap(HEAP_BLOCK));
    // SAFETY: it came from malloc.
    unsafe { libc::free(hole) };
}

/// # Safety
/// `block` must come from `malloc`, and is not to be used again.
unsafe fn reallocate(block: Address, way: Way) -> Address {
    // SAFETY: passed on to the caller. The compiler must not assume that the new address differs.
    unsafe {
        libc::free(black_box(block));
        match way {
            Way::Trim => malloc_in_heap(HEAP_BLOCK),
            _ => black_box(libc::malloc(ABOVE_MMAP_THRESHOLD)),
        }
    }
}

/// # Safety
/// `start` must be a mapping of `SIZE` bytes that nothing refers to.
unsafe fn unmap(start: Address, way: Way) -> Result<()> {
    type Munmap = unsafe extern "C" fn(Address, usize) -> c_int;
    // SAFETY: passed on to the caller. libc is loaded already, and that is its function's type.
    let has_worked = unsafe {
        match way {
            Way::Deepbind => Library::new("libc.so.6")?.get::<Munmap>("munmap")?(start, SIZE) == 0,
            Way::SyscallMunmap => libc::syscall(SYS_munmap, start, SIZE) == 0,
            Way::RawMunmap => raw_syscall(SYS_munmap, start, 0, 0).is_null(),
            _ => libc::munmap(start, SIZE) == 0,
        }
    };
    check("munmap", has_worked)
}

/// # Safety
/// As for [`unmap`].
unsafe fn overlay(start: Address, protection: c_int, way: Way) -> Address {
    // SAFETY: passed on to the caller.
    unsafe {
        match way {
            Way::RawFixed => raw_syscall(SYS_mmap, start, protection, ANONYMOUS | MAP_FIXED),
            _ => libc::mmap(start, SIZE, protection, ANONYMOUS | MAP_FIXED, -1, 0),
        }
    }
}

/// Makes a system call by the instruction itself, which no hook can intercept. The second argument
/// is `SIZE`.
///
/// # Safety
/// Nothing may refer to the memory that the call releases.
unsafe fn raw_syscall(number: c_long, start: Address, third: c_int, fourth: c_int) -> Address {
    let result: c_long;
    // SAFETY: passed on to the caller. The kernel changes only the registers that are named.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") start as c_long => result,
            in("x1") SIZE, in("x2") c_long::from(third), in("x3") c_long::from(fourth),
            in("x4") -1 as c_long, in("x5") 0 as c_long,
            options(nostack),
        );
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") start, in("rsi") SIZE, in("rdx") c_long::from(third),
            in("r10") c_long::from(fourth), in("r8") -1 as c_long, in("r9") 0 as c_long,
            out("rcx") _, out("r11") _,
            options(nostack),
        );
    }
    result as Address
}
