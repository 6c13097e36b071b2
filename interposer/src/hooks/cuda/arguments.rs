//! Finds the addresses among a kernel's arguments, wherever those lie.

use pinwatch_tracker::{Argument, Cap, WordMap};

use crate::dispatch::{Import, invoke};
use crate::os::sys;
use crate::session::{self, Locked, Tracker};

const ERROR_INVALID_VALUE: i32 = 1;
/// No kernel's arguments take more.
const ARGUMENT_BYTES: usize = 1 << 15;
/// A larger parameter is a table or the like, whose entries may be left over from earlier launches.
const PLAIN_BYTES: usize = 256;
/// Lossless, since the driver is asked again about a kernel that is forgotten.
const KNOWN_KERNELS: Cap = Cap::lossless(1 << 14, "kernels");

/// A launch takes either sort of handle. Both functions came with CUDA 12.4.
static OF_FUNCTION: Import = Import::new("cuFuncGetParamInfo");
static OF_KERNEL: Import = Import::new("cuKernelGetParamInfo");
pub static IMPORTS: &[&Import] = &[&OF_FUNCTION, &OF_KERNEL];

static KNOWN: Locked<Known> = Locked::new();

/// The offset and size of each; `None` if the driver does not tell.
type Parameters = Option<Box<[[usize; 2]]>>;

#[derive(Default)]
struct Known {
    kernels: WordMap<Parameters>,
    found: Vec<Argument>,
}

/// A kernel with its arguments, as a launch or a graph's node names them.
#[derive(Clone, Copy)]
pub struct Invocation {
    pub kernel: u64,
    /// Null, or a pointer to each argument.
    pub pointers: *const *const u8,
    /// Null, or a list of options that names one buffer with them all.
    pub extra: *const usize,
}

impl Invocation {
    /// Runs `step` on the arguments that may be addresses, or on `None` if they are not known.
    ///
    /// # Safety
    /// The program must be passing these fields to the driver, which reads the same bytes.
    #[inline]
    pub unsafe fn with_arguments<R>(
        self,
        mut step: impl FnMut(&mut Tracker, Option<&[Argument]>) -> R,
    ) -> Option<R> {
        let mut attempt = |described: Option<Parameters>| {
            KNOWN.with(|Known { kernels, found }, tracker| {
                if let Some(parameters) = described {
                    remember(kernels, self.kernel, parameters);
                }
                found.clear();
                let add = |start: *const u8, size: usize| {
                    // SAFETY: `each` names the bytes of one argument.
                    let words = (0..size / 8)
                        .map(|at| unsafe { start.cast::<u64>().add(at).read_unaligned() });
                    let addresses = words.filter(|&word| tracker.is_gpu_address(word));
                    found.extend(
                        addresses
                            .map(|address| Argument { address, is_among_many: size > PLAIN_BYTES }),
                    );
                };
                // SAFETY: passed on to the caller.
                let are_known =
                    unsafe { self.each(kernels.get(self.kernel)?.as_deref(), add) }.is_some();
                Argument::sort(found);
                Some(step(tracker, are_known.then_some(found)))
            })
        };
        attempt(None)?.or_else(|| session::shielded(|| attempt(Some(describe(self.kernel))))??)
    }

    /// Gives `visit` the start and the size of each argument.
    ///
    /// # Safety
    /// As for [`Self::with_arguments`], and the `parameters` must be the kernel's.
    #[inline]
    unsafe fn each(
        self,
        parameters: Option<&[[usize; 2]]>,
        mut visit: impl FnMut(*const u8, usize),
    ) -> Option<()> {
        if parameters.is_some_and(<[_]>::is_empty) {
            return Some(());
        }
        if !self.pointers.is_null() {
            for (index, &[_, size]) in parameters?.iter().enumerate() {
                // SAFETY: there is a pointer for each parameter.
                visit(Some(unsafe { *self.pointers.add(index) }).filter(|it| !it.is_null())?, size);
            }
            return Some(());
        }
        // SAFETY: passed on to the caller.
        let (buffer, length) = unsafe { self.buffer() }?;
        for &[offset, size] in parameters.unwrap_or(&[[0, length]]) {
            visit(buffer.wrapping_add(offset), size.min(length.saturating_sub(offset)));
        }
        Some(())
    }

    /// # Safety
    /// As for [`Self::with_arguments`].
    unsafe fn buffer(self) -> Option<(*const u8, usize)> {
        const POINTER: usize = 1;
        const SIZE: usize = 2;
        let (mut option, mut buffer, mut length) = (self.extra, None, None);
        // SAFETY: the list holds pairs of a name and a value, up to a name of zero. The value of
        // `SIZE` points to one.
        unsafe {
            while let Some(&name @ (POINTER | SIZE)) = option.as_ref() {
                match (name, *option.add(1)) {
                    (_, 0) => return None,
                    (POINTER, value) => buffer = Some(value as *const u8),
                    (_, value) => length = Some(*(value as *const usize)),
                }
                option = option.add(2);
            }
        }
        buffer.zip(length.filter(|&it| it <= ARGUMENT_BYTES))
    }
}

#[cold]
fn remember(kernels: &mut WordMap<Parameters>, kernel: u64, parameters: Parameters) {
    if KNOWN_KERNELS.check(kernels.len() + 1).is_err() {
        kernels.clear();
    }
    kernels.insert(kernel, parameters);
}

#[cold]
fn describe(kernel: u64) -> Parameters {
    match ask(&OF_FUNCTION, kernel) {
        Some(parameters) if !parameters.is_empty() => Some(parameters),
        none_or_empty => ask(&OF_KERNEL, kernel).or(none_or_empty),
    }
}

fn ask(query: &Import, kernel: u64) -> Parameters {
    let (function, mut parameters) = (query.address()?, Vec::new());
    for index in 0..ARGUMENT_BYTES {
        let mut parameter = [0usize; 2];
        let [offset, size] = parameter.each_mut().map(sys::address_of_mut);
        // SAFETY: the function takes a handle, an index and pointers to two sizes.
        match unsafe { invoke(function, [kernel as usize, index, offset, size]) } as i32 {
            0 => parameters.push(parameter),
            ERROR_INVALID_VALUE => return Some(parameters.into()),
            _ => break,
        }
    }
    None
}

/// For when a handle may come to name another kernel.
pub fn forget_kernels() {
    KNOWN.with(|known, _| known.kernels.clear());
}
