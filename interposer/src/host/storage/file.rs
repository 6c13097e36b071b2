//! Creates, maps and writes the trace file, without a signal or a descriptor that the job could notice.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use libc::c_int;
use pinwatch_trace::{EXTENSION, Gauge, Stop};

use super::{GROWTH, PAGE};
use crate::os::arch::PRIVATE_ADDRESSES;
use crate::os::descriptors::Descriptor;
use crate::os::{sys, valgrind};

/// This process's file. Null, or a leaked box.
static CURRENT: AtomicPtr<Name> = AtomicPtr::new(std::ptr::null_mut());

pub struct File {
    name: &'static Name,
    descriptor: Option<Descriptor>,
}

struct Name {
    path: CString,
    inode: u64,
}

impl Name {
    fn open(&self) -> sys::Result<Descriptor> {
        let descriptor = Descriptor::adopt(sys::open(&self.path, libc::O_RDWR)?)?;
        let is_same_file = sys::status(descriptor.fd())?.st_ino == self.inode;
        if is_same_file { Ok(descriptor) } else { Err(libc::ESTALE) }
    }

    /// Makes the file end within a slot, which readers take for damage. That needs neither a
    /// descriptor nor a free block.
    fn make_ragged(&self) -> sys::Result<()> {
        let status = sys::status_of(&self.path)?;
        if status.st_ino != self.inode {
            return Err(libc::ESTALE);
        }
        let (path, length) = (sys::address_of(self.path.as_c_str()), status.st_size as usize);
        let cut = |length: usize| {
            // SAFETY: `path` ends in a NUL.
            sys::without_signals(|| unsafe { sys::call(libc::SYS_truncate, [path, length]) })
        };
        cut(length | 1).or_else(|_| cut(length.saturating_sub(1) | 1)).map(drop)
    }
}

/// Keeps the file, mapped or not, from looking complete. Needs neither memory nor the lock.
/// On a full copy-on-write disk not even the header can change.
pub fn mark_stopped(reason: Stop) -> sys::Result<()> {
    // SAFETY: the pointer is null or a leaked box.
    let name = unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.ok_or(libc::ENOENT)?;
    let (word, value) = Gauge::Stopped.encode(reason as u64);
    name.open()
        .and_then(|descriptor| write(descriptor.fd(), word * 8, sys::address_of(&value), 8))
        .or_else(|_| name.make_ragged())
}

impl File {
    pub fn create(directory: &Path, stem: &str) -> sys::Result<Self> {
        // A pid comes back after `exec`, in another container, and in a later job.
        for attempt in 0..10_000 {
            let path = directory.join(format!("{stem}.{attempt}.{EXTENSION}"));
            let path = CString::new(path.into_os_string().into_vec()).map_err(|_| libc::EINVAL)?;
            let descriptor = match sys::open(&path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL) {
                Err(libc::EEXIST) => continue,
                opened => Descriptor::adopt(opened?)?,
            };
            let name =
                Box::leak(Box::new(Name { path, inode: sys::status(descriptor.fd())?.st_ino }));
            CURRENT.store(name, Ordering::Release);
            return Ok(Self { name, descriptor: Some(descriptor) });
        }
        Err(libc::EEXIST)
    }

    /// Returns the ring's address, and whether the file itself is mapped there.
    pub fn map(&mut self, length: usize) -> sys::Result<(usize, bool)> {
        let (fd, hint) = (self.fd()?, PRIVATE_ADDRESSES + (1 << 32));
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // Valgrind's search for leaks would fault on each word beyond the end of the file.
        if is_safe_to_map(fd)
            && !valgrind::is_present()
            && let Ok(base) = sys::map(hint, length, access, libc::MAP_SHARED, fd)
        {
            return Ok((base, true));
        }
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        Ok((sys::map(hint, length, access, private, -1)?, false))
    }

    /// Writing claims the disk space, so a later store to the mapping cannot lack it.
    pub fn zero(&mut self, offset: usize, length: usize) -> sys::Result<()> {
        static ZEROES: [AtomicU64; GROWTH / 8] = [const { AtomicU64::new(0) }; GROWTH / 8];
        let (zeroes, length) = (sys::address_of(&ZEROES), length.min(GROWTH));
        // The last byte goes first. A kill or a limit can cut a longer write short anywhere, and
        // a file that ends within a slot reads as damaged.
        self.write(offset + length - 1, zeroes, 1)?;
        self.write(offset, zeroes, length)
    }

    pub fn write(&mut self, offset: usize, source: usize, length: usize) -> sys::Result<()> {
        write(self.fd()?, offset, source, length)
    }

    /// Opens the file again if the program has closed every descriptor, as daemons do.
    pub fn fd(&mut self) -> sys::Result<c_int> {
        let descriptor = match self.descriptor.take().filter(Descriptor::is_still_ours) {
            Some(descriptor) => descriptor,
            None => self.name.open()?,
        };
        Ok(self.descriptor.insert(descriptor).fd())
    }
}

/// On network file systems a shared mapping is slow or refused, and on copy-on-write ones a store
/// can raise SIGBUS when the disk is full, however its space was claimed.
fn is_safe_to_map(fd: c_int) -> bool {
    const PLAN_9: i64 = 0x0102_1997;
    // SAFETY: `statfs` is plain data, which the kernel fills.
    let system = unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        let _ = sys::call(libc::SYS_fstatfs, [fd as usize, sys::address_of_mut(&mut system)]);
        system
    };
    match system.f_type {
        libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC | libc::TMPFS_MAGIC | PLAN_9 => true,
        // The other figures are those of the layer below: Btrfs counts no inodes, and ZFS has large blocks.
        libc::OVERLAYFS_SUPER_MAGIC => system.f_files > 0 && system.f_bsize as usize <= PAGE,
        _ => false,
    }
}

fn write(fd: c_int, offset: usize, source: usize, length: usize) -> sys::Result<()> {
    let (fd, mut done) = (fd as usize, 0);
    while done < length {
        // SAFETY: the kernel only reads, and reports a bad address as an error.
        let write = || unsafe {
            sys::call(libc::SYS_pwrite64, [fd, source + done, length - done, offset + done])
        };
        match sys::without_signals(write) {
            Ok(0) => return Err(libc::ENOSPC),
            Err(libc::EINTR) => {}
            written => done += written?,
        }
    }
    Ok(())
}
