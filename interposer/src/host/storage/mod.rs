//! The trace file behind the ring.
//!
//! Where it is safe, the file is mapped, so that every store survives the process. Elsewhere the
//! ring lives in private memory, and changed pages are written out after each lifetime event.

mod file;
mod unwritten;

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use pinwatch_trace::{HEADER_BYTES, MAX_TRACE_BYTES, Memory, SLOT_BYTES, Stop};

use self::file::File;
pub use self::file::mark_stopped;
use self::unwritten::Unwritten;
use crate::os::{arena, sys, warning};

/// The unit in which an unmapped file is written out.
const PAGE: usize = 4096;
const MIB: usize = 1 << 20;
const DEFAULT_CAP: usize = 64 * MIB;
const GROWTH: usize = 64 << 10;

pub struct Storage {
    base: usize,
    cap: usize,
    /// How much of the file has its disk space.
    length: usize,
    file: File,
    /// `None` if the file is mapped. Boxed, to keep small what each write reads.
    unwritten: Option<Box<Unwritten>>,
    /// A page could not be written, so the file stays as it was at that moment.
    frozen: bool,
    /// Where the writer is, in bytes.
    position: usize,
    /// Why the file stopped growing, until someone has been told.
    pub failure: Option<io::Error>,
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
        Ok(Self {
            base,
            cap,
            length: PAGE,
            file,
            unwritten: (!mapped).then(|| Box::new(Unwritten::new(cap / PAGE))),
            frozen: false,
            position: 0,
            failure: None,
        })
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn is_mapped(&self) -> bool {
        self.unwritten.is_none()
    }

    pub fn fd(&mut self) -> Option<i32> {
        self.file.fd().ok()
    }

    /// Brings an unmapped file up to date. Needs no memory.
    pub fn flush(&mut self) {
        let Some(unwritten) = self.unwritten.as_mut().filter(|_| !self.frozen) else { return };
        let written = unwritten.take(self.position / PAGE).try_for_each(|pages| {
            let offset = pages.start * PAGE;
            self.file.write(offset, self.base + offset, pages.len() * PAGE)
        });
        written.unwrap_or_else(|error| self.freeze(error));
    }

    /// Later pages would contradict the one that is missing.
    #[cold]
    fn freeze(&mut self, error: libc::c_int) {
        self.frozen = true;
        self.failure = Some(io::Error::from_raw_os_error(error));
        let _ = mark_stopped(Stop::Storage);
    }

    /// Drops the pages behind the writer from the job's resident memory; the file keeps them. Those
    /// before it are mapped in one go, which is quicker than a fault for each.
    #[cold]
    fn move_window(&self, before: usize, now: usize) {
        let advise = |start: usize, length: usize, advice: libc::c_int| {
            let length = length.min(self.length.saturating_sub(start));
            // SAFETY: our own shared mapping, whose contents this does not change.
            let _ = unsafe {
                sys::call(libc::SYS_madvise, [self.base + start, length, advice as usize])
            };
        };
        if before / MIB != now / MIB {
            advise(before / MIB * MIB, MIB, libc::MADV_DONTNEED);
        }
        advise(now / GROWTH * GROWTH, GROWTH, libc::MADV_POPULATE_WRITE);
    }

    #[inline]
    fn word(&self, word: usize) -> &AtomicU64 {
        &self.words()[word]
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: this is the part of the mapping that the file backs.
        unsafe { std::slice::from_raw_parts(self.base as _, self.length / 8) }
    }
}

impl Memory for Storage {
    #[inline]
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.word(word).load(order)
    }

    #[inline(always)]
    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.word(word).store(value, order);
        if let Some(unwritten) = &self.unwritten {
            unwritten.add(word * 8 / PAGE);
        }
    }

    #[inline(always)]
    fn store_all(&self, word: usize, values: &[u64]) {
        let words = word..word + values.len();
        let places = self.words()[words.clone()].iter();
        places.zip(values).for_each(|(place, &value)| place.store(value, Ordering::Release));
        if let Some(unwritten) = &self.unwritten {
            words.for_each(|word| unwritten.add(word * 8 / PAGE));
        }
    }

    fn reserve(&mut self, slots: usize) -> bool {
        let needed = HEADER_BYTES + slots * SLOT_BYTES;
        let step = self.length.min(GROWTH).min(self.cap - self.length);
        // Early, so that if the cap has to fall, the tracker still has slots while it adapts.
        if step > 0 && needed + step / 2 > self.length {
            match if self.frozen { Ok(()) } else { self.file.zero(self.length, step) } {
                Ok(()) => self.length += step,
                Err(error) => {
                    self.cap = self.length;
                    self.failure = Some(io::Error::from_raw_os_error(error));
                }
            }
        }
        needed <= self.length
    }

    #[inline]
    fn capacity(&self) -> usize {
        self.cap / SLOT_BYTES
    }

    #[inline]
    fn reached(&mut self, slot: usize) {
        let position = HEADER_BYTES + slot * SLOT_BYTES;
        let before = std::mem::replace(&mut self.position, position);
        if before / GROWTH != position / GROWTH && self.unwritten.is_none() {
            self.move_window(before, position);
        }
    }
}

fn configured_cap() -> usize {
    let setting = std::env::var_os("PINWATCH_MAX_MIB").unwrap_or_default();
    let (text, most) = (setting.to_string_lossy(), MAX_TRACE_BYTES as usize / MIB);
    match text.trim().parse() {
        Ok(mebibytes) if (1..=most).contains(&mebibytes) => mebibytes * MIB,
        _ if text.trim().is_empty() => DEFAULT_CAP,
        _ => {
            let default = DEFAULT_CAP / MIB;
            warning::bad_setting(&format!(
                "PINWATCH_MAX_MIB is {text:?}, not a number from 1 to {most}; using {default}"
            ));
            DEFAULT_CAP
        }
    }
}
