//! Page witnesses, which notice a release that no wrapper saw.
//!
//! `vmsplice` leaves in a pipe a reference to the physical pages behind an address. If what the
//! pipe yields later differs from what the address holds, the address has other pages now.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::c_int;
use pinwatch_trace::{Span, job};
use pinwatch_tracker::{Digest, NoWitness, SAMPLES, Sample};

use crate::os::descriptors::Descriptor;
use crate::os::{mappings, sys};

const MOST: u64 = 64;
/// Each takes two of the 16,384 pipe pages that Linux allows all of a user's processes together.
const MOST_PER_HOST: u64 = 4096;
const SAMPLE_BYTES: usize = 1024;
const ALL_BYTES: usize = SAMPLES * SAMPLE_BYTES;
/// A difference must hold still this many times. One seen once may be a write in progress.
const ROUNDS: usize = 16;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Runs before and after each fork.
pub unsafe extern "C" fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// How many witnesses this process can afford.
pub fn budget() -> usize {
    let share = MOST_PER_HOST / u64::from(job::local_size().unwrap_or(1).clamp(1, 1024));
    MOST.min(share).min(sys::limit(libc::RLIMIT_NOFILE) / 16) as usize
}

#[derive(Default)]
pub struct Witnesses {
    examiner: Option<Rc<RefCell<Examiner>>>,
}

struct Witness {
    pipe: Descriptor,
    pages: [u64; SAMPLES],
    forks: u32,
}

struct Examined(Witness, Rc<RefCell<Examiner>>);

impl Witnesses {
    pub fn of(
        &mut self,
        span: Span,
        is_shared: bool,
    ) -> Result<Box<dyn pinwatch_tracker::Witness>, NoWitness> {
        let mut examined = || {
            let witness = Witness::new(span, is_shared)?;
            let examiner = match self.examiner.take().filter(|it| !it.borrow().is_broken) {
                Some(examiner) => examiner,
                None => {
                    let mut examiner = Examiner::new()?;
                    examiner.compare(&witness).ok_or(libc::EPERM)?;
                    Rc::new(RefCell::new(examiner))
                }
            };
            Ok(Examined(witness, self.examiner.insert(examiner).clone()))
        };
        match examined() {
            Ok(examined) => Ok(Box::new(examined)),
            Err(libc::EFAULT) => Err(NoWitness::Unsuitable),
            Err(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Err(NoWitness::Exhausted),
            Err(error) => Err(NoWitness::Denied(format!(
                "vmsplice or tee: {}",
                std::io::Error::from_raw_os_error(error)
            ))),
        }
    }
}

impl pinwatch_tracker::Witness for Examined {
    fn pages(&self) -> [u64; SAMPLES] {
        self.0.pages
    }

    fn has_seen_fork(&self) -> bool {
        self.0.forks != FORKS.load(Relaxed)
    }

    fn compare(&self) -> Option<[Sample; SAMPLES]> {
        self.1.borrow_mut().compare(&self.0)
    }

    fn digests(&self) -> [Option<Digest>; SAMPLES] {
        self.1.borrow_mut().digest(&self.0).unwrap_or_default()
    }
}

impl Witness {
    /// `EFAULT` means that this memory cannot be sampled; other errors, that none can.
    /// It holds the first and the last page: a new buffer usually shares one end with the old one.
    fn new(span: Span, is_shared: bool) -> sys::Result<Self> {
        let held = span.trimmed_to_pages(sys::page()).outer_pages(sys::page());
        let (pages, forks) = ([held.start, held.end - sys::page()], FORKS.load(Relaxed));
        if !is_shared {
            give_final_frames(held, pages)?;
        }
        let [reader, writer] = pipe(SAMPLES)?;
        let samples = pages.map(sample_of);
        // SAFETY: the kernel checks the addresses, and only takes references to their pages.
        let spliced = unsafe {
            sys::call(libc::SYS_vmsplice, [writer as usize, sys::address_of(&samples), SAMPLES, 0])
        };
        sys::close(writer);
        let pipe = Descriptor::adopt(reader)?;
        if spliced? == ALL_BYTES { Ok(Self { pipe, pages, forks }) } else { Err(libc::EFAULT) }
    }
}

/// Reads witnesses. Everything goes through the kernel, so a bad address cannot crash the job.
struct Examiner {
    reader: Descriptor,
    writer: Descriptor,
    /// The old samples, then the new.
    bytes: Box<[u8; 2 * ALL_BYTES]>,
    /// The program has closed our pipes, and their numbers may be its own now.
    is_broken: bool,
}

impl Examiner {
    fn new() -> sys::Result<Self> {
        let [reader, writer] = pipe(2 * SAMPLES)?.map(Descriptor::adopt);
        Ok(Self {
            reader: reader?,
            writer: writer?,
            bytes: Box::new([0; 2 * ALL_BYTES]),
            is_broken: false,
        })
    }

    /// `None` if the program has closed our pipes.
    fn compare(&mut self, witness: &Witness) -> Option<[Sample; SAMPLES]> {
        let readable = self.read(witness)?;
        let mut pages =
            readable.map(|readable| if readable { Sample::Same } else { Sample::Unreadable });
        for sample in 0..SAMPLES {
            let (old, new) = self.sample(sample);
            if readable[sample] && old != new && self.difference_holds(witness, sample)? {
                pages[sample] = Sample::Replaced;
            }
        }
        Some(pages)
    }

    fn digest(&mut self, witness: &Witness) -> Option<[Option<Digest>; SAMPLES]> {
        let (readable, hasher) = (self.read(witness)?, rustc_hash::FxBuildHasher);
        Some(std::array::from_fn(|sample| {
            let (old, new) = self.sample(sample);
            readable[sample]
                .then(|| Digest { old: hasher.hash_one(old), new: hasher.hash_one(new) })
        }))
    }

    fn difference_holds(&mut self, witness: &Witness, sample: usize) -> Option<bool> {
        let (old, new) = self.sample(sample);
        let pairs = old.iter().copied().zip(new.iter().copied()).enumerate();
        let mut differing: Vec<(usize, (u8, u8))> =
            pairs.filter(|(_, (old, new))| old != new).collect();
        for _ in 0..ROUNDS {
            let readable = self.read(witness)?[sample];
            let (old, new) = self.sample(sample);
            differing.retain(|&(at, pair)| readable && (old[at], new[at]) == pair);
            if differing.is_empty() {
                return Some(false);
            }
        }
        Some(true)
    }

    fn sample(&self, sample: usize) -> (&[u8], &[u8]) {
        let at = sample * SAMPLE_BYTES;
        (&self.bytes[at..][..SAMPLE_BYTES], &self.bytes[ALL_BYTES + at..][..SAMPLE_BYTES])
    }

    /// Fills `bytes`, and returns which addresses could be read.
    fn read(&mut self, witness: &Witness) -> Option<[bool; SAMPLES]> {
        if self.transfer(witness, witness.pages)? {
            return Some([true; SAMPLES]);
        }
        let readable = witness.pages.map(sys::is_readable);
        let filler = sys::address_of(&*self.bytes) as u64;
        let sources =
            std::array::from_fn(
                |sample| if readable[sample] { witness.pages[sample] } else { filler },
            );
        Some(if self.transfer(witness, sources)? { readable } else { [false; SAMPLES] })
    }

    /// Returns whether all of `sources` arrived.
    fn transfer(&mut self, witness: &Witness, sources: [u64; SAMPLES]) -> Option<bool> {
        let has_all = (!self.is_broken).then(|| self.try_transfer(witness, sources)).flatten();
        self.is_broken = has_all.is_none();
        has_all
    }

    fn try_transfer(&mut self, witness: &Witness, sources: [u64; SAMPLES]) -> Option<bool> {
        let (from, to, sources) =
            (witness.pipe.fd() as usize, self.writer.fd() as usize, sources.map(sample_of));
        // SAFETY: `tee` takes no pointers, and `writev` only reads addresses that the kernel checks.
        unsafe {
            let copied =
                sys::call(libc::SYS_tee, [from, to, ALL_BYTES, libc::SPLICE_F_NONBLOCK as usize])
                    .ok()?;
            let _ = sys::call(libc::SYS_writev, [to, sys::address_of(&sources), SAMPLES]);
            let received = sys::read(self.reader.fd(), &mut *self.bytes).ok()?;
            (copied == ALL_BYTES).then_some(received == 2 * ALL_BYTES)
        }
    }
}

/// A `struct iovec`.
fn sample_of(page: u64) -> [usize; 2] {
    [page as usize, SAMPLE_BYTES]
}

/// A pipe no larger than needed: all of a user's pipes share one allowance of pages.
fn pipe(pages: usize) -> sys::Result<[c_int; 2]> {
    let mut ends: [c_int; 2] = [0; 2];
    // SAFETY: `ends` has room for two descriptors, and `fcntl` takes no pointer here.
    unsafe {
        sys::call(
            libc::SYS_pipe2,
            [sys::address_of_mut(&mut ends), (libc::O_CLOEXEC | libc::O_NONBLOCK) as usize],
        )?;
        let bytes = pages * sys::page() as usize;
        let _ = sys::call(libc::SYS_fcntl, [ends[1] as usize, libc::F_SETPIPE_SZ as usize, bytes]);
        // Once the allowance is spent, a pipe stays too small.
        if sys::call(libc::SYS_fcntl, [ends[1] as usize, libc::F_GETPIPE_SZ as usize]) < Ok(bytes) {
            ends.into_iter().for_each(sys::close);
            return Err(libc::ENOMEM);
        }
    }
    Ok(ends)
}

/// A private page that is untouched, or still a file's, is replaced at the first write, which is no
/// release. A shared one is not, and a write fault would dirty its file.
fn give_final_frames(span: Span, pages: [u64; SAMPLES]) -> sys::Result<()> {
    let mappings = mappings::over(span);
    for page in pages {
        match mappings.iter().find(|it| it.span.range().contains(&page)) {
            Some(mapping) if mapping.is_shared => {}
            Some(mapping) if mapping.protection & libc::PROT_WRITE != 0 => fault_for_writing(page),
            // The page is there, so the list could not be read, as when no descriptor is free.
            None if sys::is_readable(page) => return Err(libc::EMFILE),
            _ => return Err(libc::EFAULT),
        }
    }
    Ok(())
}

/// Takes the page fault that a write would, without changing a byte.
fn fault_for_writing(page: u64) {
    const MADV_POPULATE_WRITE: usize = 23;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0x5a5) as usize;
    let (operation, nobody) = ((libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize, 0u32);
    // SAFETY: neither call changes memory, and both fail cleanly where it cannot be written.
    unsafe {
        let populate = |length: u64| {
            sys::call(libc::SYS_madvise, [page as usize, length as usize, MADV_POPULATE_WRITE])
        };
        // Before Linux 5.14 even the empty request fails. An atomic addition of zero does the same.
        if populate(sys::page()).is_err() && populate(0).is_err() {
            let _ = sys::call(
                libc::SYS_futex,
                [sys::address_of(&nobody), operation, 0, 0, page as usize, add_zero],
            );
        }
    }
}

/// Linux 5.9 to 5.18 copies a write-protected page at the next write if a witness holds it.
pub fn is_misled_by_protection() -> bool {
    ((5, 9)..(5, 19)).contains(&sys::kernel_version())
}
