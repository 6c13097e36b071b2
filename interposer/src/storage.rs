//! The trace file behind the ring.
//!
//! Where it is safe, the file is mapped, so that every store survives the process. Elsewhere the
//! ring lives in private memory, and changed pages are written out after each lifetime event.

use std::cell::Cell;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use libc::c_int;
use pinwatch_trace::{EXTENSION, HEADER_BYTES, MAX_TRACE_BYTES, Memory, SLOT_BYTES};

use crate::arch::PRIVATE_ADDRESSES;
use crate::descriptors::Descriptor;
use crate::{arch, arena, sys};

const PAGE: usize = arch::PAGE as usize;
const MIB: usize = 1 << 20;
const DEFAULT_CAP: usize = 64 * MIB;
const GROWTH: usize = 64 << 10;

/// ext4, XFS, tmpfs, overlayfs and 9p. On network file systems a shared mapping is slow, and on
/// copy-on-write ones a store can raise SIGBUS when the disk is full, however it was reserved.
const SAFE_TO_MAP: [i64; 5] = [0xef53, 0x5846_5342, 0x0102_1994, 0x794c_7630, 0x0102_1997];

pub struct Storage {
    base: usize,
    cap: usize,
    /// How much of the file has its disk space.
    length: usize,
    file: File,
    /// One bit for each page that the file lacks. Empty if the file is mapped.
    unwritten: Vec<Cell<u64>>,
    /// The mebibyte that the writer is in.
    window: usize,
    /// Why the file stopped growing, until someone has been told.
    pub failure: Option<io::Error>,
}

struct File {
    path: CString,
    inode: u64,
    descriptor: Option<Descriptor>,
}

impl Storage {
    /// Creates a file that did not exist, named after `stem`.
    pub fn create(directory: &Path, stem: &str) -> io::Result<Self> {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let mut file = File::create(&std::path::absolute(directory)?, stem)
            .map_err(io::Error::from_raw_os_error)?;
        let cap = arena::affordable(configured_cap());
        let (base, mapped) = file
            .zero(0, PAGE)
            .and_then(|()| file.map(cap))
            .map_err(io::Error::from_raw_os_error)?;
        let unwritten = vec![Cell::new(0); if mapped { 0 } else { cap.div_ceil(PAGE * 64) }];
        Ok(Self { base, cap, length: PAGE, file, unwritten, window: 0, failure: None })
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn slots(&self) -> usize {
        self.cap / SLOT_BYTES
    }

    /// Brings an unmapped file up to date. The first page goes last, as its header vouches for the rest.
    pub fn flush(&mut self) {
        for group in (0..self.unwritten.len()).rev() {
            let mut pages = self.unwritten[group].take();
            while pages != 0 {
                let bit = pages.ilog2();
                pages ^= 1 << bit;
                let offset = (group * 64 + bit as usize) * PAGE;
                if let Err(error) = self.file.write(offset, self.base + offset, PAGE) {
                    self.failure = Some(io::Error::from_raw_os_error(error));
                }
            }
        }
    }

    #[inline]
    fn word(&self, word: usize) -> &AtomicU64 {
        assert!(word < self.length / 8);
        // SAFETY: the word lies in the part of the mapping that the file backs.
        unsafe { AtomicU64::from_ptr((self.base as *mut u64).add(word)) }
    }
}

impl Memory for Storage {
    #[inline]
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.word(word).load(order)
    }

    #[inline]
    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.word(word).store(value, order);
        let page = word * 8 / PAGE;
        if let Some(group) = self.unwritten.get(page / 64) {
            group.set(group.get() | 1 << (page % 64));
        }
    }

    fn reserve(&mut self, slots: usize) -> bool {
        let needed = HEADER_BYTES + slots * SLOT_BYTES;
        if needed > self.length && needed <= self.cap {
            let step = self.length.min(GROWTH).min(self.cap - self.length);
            match self.file.zero(self.length, step) {
                Ok(()) => self.length += step,
                Err(error) => self.failure = Some(io::Error::from_raw_os_error(error)),
            }
        }
        needed <= self.length
    }

    /// Drops the pages behind the writer from the job's resident memory. The file keeps them.
    fn reached(&mut self, slot: usize) {
        let left = std::mem::replace(&mut self.window, slot * SLOT_BYTES / MIB) * MIB;
        if left != self.window * MIB && self.unwritten.is_empty() {
            let length = MIB.min(self.cap - left);
            // SAFETY: our own shared mapping, whose contents this does not change.
            let _ = unsafe {
                sys::call(
                    libc::SYS_madvise,
                    [self.base + left, length, libc::MADV_DONTNEED as usize],
                )
            };
        }
    }
}

fn configured_cap() -> usize {
    let mebibytes =
        std::env::var("PINWATCH_MAX_MIB").ok().and_then(|text| text.trim().parse::<usize>().ok());
    mebibytes.map_or(DEFAULT_CAP, |mebibytes| {
        mebibytes.saturating_mul(MIB).clamp(MIB, MAX_TRACE_BYTES as usize)
    })
}

impl File {
    fn create(directory: &Path, stem: &str) -> sys::Result<Self> {
        // A pid comes back after `exec`, in another container, and in a later job.
        for attempt in 0..10_000 {
            let path = directory.join(format!("{stem}.{attempt}.{EXTENSION}"));
            let path = CString::new(path.into_os_string().into_vec()).map_err(|_| libc::EINVAL)?;
            let descriptor = match sys::open(&path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL) {
                Err(libc::EEXIST) => continue,
                opened => Descriptor::adopt(opened?)?,
            };
            return Ok(Self {
                path,
                inode: sys::status(descriptor.fd)?.st_ino,
                descriptor: Some(descriptor),
            });
        }
        Err(libc::EEXIST)
    }

    /// Opens the file again if the program has closed every descriptor, as daemons do.
    fn fd(&mut self) -> sys::Result<c_int> {
        if let Some(descriptor) =
            self.descriptor.as_ref().filter(|descriptor| descriptor.is_still_ours())
        {
            return Ok(descriptor.fd);
        }
        self.descriptor = None;
        let descriptor = Descriptor::adopt(sys::open(&self.path, libc::O_RDWR)?)?;
        if sys::status(descriptor.fd)?.st_ino != self.inode {
            return Err(libc::ESTALE);
        }
        Ok(self.descriptor.insert(descriptor).fd)
    }

    /// Returns the ring's address, and whether the file itself is mapped there.
    fn map(&mut self, length: usize) -> sys::Result<(usize, bool)> {
        let (fd, hint) = (self.fd()?, PRIVATE_ADDRESSES + (1 << 32));
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let mut description = [0i64; 16];
        // SAFETY: `description` is larger than `struct statfs`, whose first field is the type.
        let _ = unsafe {
            sys::call(libc::SYS_fstatfs, [fd as usize, sys::address_of_mut(&mut description)])
        };
        if SAFE_TO_MAP.contains(&description[0])
            && let Ok(base) = sys::map(hint, length, access, libc::MAP_SHARED, fd)
        {
            return Ok((base, true));
        }
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        Ok((sys::map(hint, length, access, private, -1)?, false))
    }

    /// Writing claims the disk space on every file system, so a later store cannot lack it.
    fn zero(&mut self, offset: usize, length: usize) -> sys::Result<()> {
        static ZEROES: [AtomicU64; GROWTH / 8] = [const { AtomicU64::new(0) }; GROWTH / 8];
        self.write(offset, sys::address_of(&ZEROES), length.min(GROWTH))
    }

    fn write(&mut self, offset: usize, source: usize, length: usize) -> sys::Result<()> {
        let (fd, mut done) = (self.fd()? as usize, 0);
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
}
