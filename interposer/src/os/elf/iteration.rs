//! Finds libc's own `dl_iterate_phdr`. ThreadSanitizer replaces that function with one that
//! crashes until the sanitizer has started, and it starts by calling our `dlsym`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Ehdr, dl_phdr_info};

use super::Object;

type Callback = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;
type Iterate = unsafe extern "C" fn(Option<Callback>, *mut c_void) -> c_int;

/// The start of the loader's `struct link_map`.
#[repr(C)]
struct Link {
    bias: usize,
    path: *const c_char,
    dynamic: usize,
    next: *const Link,
}

/// The start of the list that the loader keeps for debuggers.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const Link,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
}

pub fn of_libc() -> Iterate {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    if FOUND.load(Relaxed) == 0 {
        FOUND.store(search().unwrap_or(libc::dl_iterate_phdr as *const () as usize), Relaxed);
    }
    // SAFETY: the address is that of a `dl_iterate_phdr`.
    unsafe { std::mem::transmute::<usize, Iterate>(FOUND.load(Relaxed)) }
}

#[cold]
fn search() -> Option<usize> {
    // SAFETY: the walk ends at libc, and what was loaded before it is never unloaded. Its ELF header
    // is at its bias, unless it was prelinked, which the dynamic section's distance shows.
    unsafe {
        let mut links = std::iter::successors(_r_debug.first.as_ref(), |link| link.next.as_ref());
        let libc = links.find(|link| {
            !link.path.is_null() && CStr::from_ptr(link.path).to_bytes().ends_with(b"/libc.so.6")
        })?;
        let is_plain = libc.dynamic.wrapping_sub(libc.bias) < 1 << 30;
        let header = is_plain.then_some(libc.bias as *const Elf64_Ehdr)?.as_ref()?;
        let info = dl_phdr_info {
            dlpi_addr: libc.bias as u64,
            dlpi_phdr: (libc.bias + header.e_phoff as usize) as _,
            dlpi_phnum: header.e_phnum,
            ..std::mem::zeroed()
        };
        Object(&info).symbol("dl_iterate_phdr")
    }
}
