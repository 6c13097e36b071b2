//! `dlsym`, `dlvsym` and `dlclose`. Static cudart, Python packages and NCCL reach their
//! libraries only through handles, where no export of ours would be found.

mod scopes;
pub mod weak;

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::dispatch::{Binding, Call, Import, entry, exported, invoke};
use crate::os::{elf, sys};
use crate::session;

static DLSYM: Import = Import::new("dlsym");
static DLVSYM: Import = Import::new("dlvsym");
const DEFAULT: usize = 0;
const NEXT: usize = usize::MAX;

entry::export_routed!(dlsym, route_dlsym);
entry::export_routed!(dlvsym, route_dlvsym);

#[used]
static DLCLOSE: &Binding = exported!("dlclose", "dlclose", usize::MAX, close);

/// AddressSanitizer would end a program in which any library is loaded before its own.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// # Safety
/// `name` must be null or a C string.
unsafe fn hooked(name: *const c_char) -> Option<&'static Binding> {
    // SAFETY: passed on to the caller.
    (!name.is_null()).then(|| super::optional_named(unsafe { CStr::from_ptr(name) }.to_bytes()))?
}

/// The real lookup depends on its caller, so wherever possible it is jumped to, not called.
unsafe extern "C" fn route_dlsym(
    handle: usize,
    name: *const c_char,
    _: usize,
    caller: usize,
) -> usize {
    let real = DLSYM.address().unwrap_or(nothing as *const () as usize);
    let is_scope = handle == DEFAULT || handle == NEXT;
    if !is_scope {
        notice_new_objects();
    }
    // SAFETY: `dlsym` takes a C string.
    if handle == NEXT && unsafe { is_wrapper_in_front(caller, name) } {
        return lookup_hidden as *const () as usize;
    }
    // SAFETY: `dlsym` takes a C string.
    if !is_scope && unsafe { hidden_export(name) }.is_some() && is_for_script(caller) {
        return lookup_for_script as *const () as usize;
    }
    // SAFETY: `dlsym` takes a C string.
    let Some(binding) = (unsafe { hooked(name) }) else { return real };
    // UCX overwrites the code of the driver functions that it looks up, which must be the real ones.
    let will_patch =
        elf::with_object_at(caller, |object| object.file_name().starts_with(b"libucm"))
            == Some(true);
    match (is_scope, will_patch) {
        (false, false) => lookup_wrapped as *const () as usize,
        (true, true) if handle == DEFAULT => lookup_behind_us as *const () as usize,
        (true, _) if elf::first(binding.hook().symbol).is_none() => {
            lookup_behind_us as *const () as usize
        }
        _ => real,
    }
}

unsafe extern "C" fn route_dlvsym(
    handle: usize,
    name: *const c_char,
    version: *const c_char,
    _: usize,
) -> usize {
    // SAFETY: `dlvsym` takes C strings.
    let is_ours = handle != DEFAULT && handle != NEXT && unsafe { hooked(name) }.is_some()
        // That version of verbs has other structures.
        // SAFETY: as above.
        && unsafe { CStr::from_ptr(version) } != c"IBVERBS_1.0";
    if is_ours {
        lookup_version_wrapped as *const () as usize
    } else {
        DLVSYM.address().unwrap_or(nothing as *const () as usize)
    }
}

/// # Safety
/// `name` must be null or a C string.
unsafe fn hidden_export<'a>(name: *const c_char) -> Option<(&'a str, usize)> {
    // SAFETY: passed on to the caller.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_str().ok())??;
    Some((name, elf::find(|object| object.is_ours().then(|| object.hidden_symbol(name)))??))
}

/// Our mapping calls are hidden from caches that would patch them. A library in front of us that
/// defines one itself only wants to pass its calls on, and must not pass them by us.
///
/// # Safety
/// `name` must be null or a C string.
unsafe fn is_wrapper_in_front(caller: usize, name: *const c_char) -> bool {
    // SAFETY: passed on to the caller.
    let Some((name, _)) = (unsafe { hidden_export(name) }) else { return false };
    // Of several wrappers, only the last one has us as its next.
    let mut last_is_caller = false;
    elf::find(|object| {
        if object.symbol(name).is_some() {
            last_is_caller = object.contains(caller);
        }
        object.is_ours().then_some(())
    });
    last_is_caller
}

unsafe extern "C" fn lookup_hidden(_: usize, name: *const c_char) -> usize {
    // SAFETY: the arguments are those of the program's `dlsym`.
    unsafe { hidden_export(name) }.map_or(0, |(_, address)| address)
}

/// A script looks up a mapping call only to make it, and through ours it gets its source line.
fn is_for_script(caller: usize) -> bool {
    let is_among =
        |file: &[u8]| [&b"_ctypes."[..], b"_cffi_backend."].iter().any(|it| file.starts_with(it));
    elf::with_object_at(caller, |object| is_among(object.file_name())) == Some(true)
}

unsafe extern "C" fn lookup_for_script(handle: usize, name: *const c_char) -> usize {
    // SAFETY: the arguments are those of the program's `dlsym`.
    let (found, ours) = unsafe { (lookup(handle, name), hidden_export(name)) };
    ours.filter(|&(name, _)| elf::next(name) == Some(found)).map_or(found, |(_, address)| address)
}

extern "C" fn nothing() -> usize {
    0
}

/// A lookup through a handle usually follows a `dlopen`, which itself cannot be wrapped
/// without changing where it searches.
fn notice_new_objects() {
    static CHECKED: AtomicU64 = AtomicU64::new(0);
    let changes = elf::changes();
    if CHECKED.load(Relaxed) != changes {
        sys::preserving_errno(|| {
            weak::unbind_missing();
            // SAFETY: a C string.
            scopes::keep_apart(|name| unsafe { lookup(NEXT, name.as_ptr()) });
        });
        CHECKED.store(changes, Relaxed);
    }
    session::refresh_modules();
}

/// # Safety
/// As for `dlsym`.
unsafe fn lookup(handle: usize, name: *const c_char) -> usize {
    // SAFETY: passed on to the caller.
    DLSYM.address().map_or(0, |dlsym| unsafe { invoke(dlsym, [handle, name as usize]) })
}

/// What the program would find if this library did not export the name. If that is nothing,
/// the failed lookup leaves the message that `dlerror` should give.
unsafe extern "C" fn lookup_behind_us(_: usize, name: *const c_char) -> usize {
    // SAFETY: the arguments are those of the program's `dlsym`.
    unsafe {
        let found = lookup(NEXT, name);
        if found != 0 { found } else { hooked(name).and_then(Binding::real).unwrap_or(0) }
    }
}

unsafe extern "C" fn lookup_wrapped(handle: usize, name: *const c_char) -> usize {
    // SAFETY: the arguments are those of the program's `dlsym`.
    unsafe { wrapped(name, lookup(handle, name)) }
}

unsafe extern "C" fn lookup_version_wrapped(
    handle: usize,
    name: *const c_char,
    version: usize,
) -> usize {
    // SAFETY: the arguments are those of the program's `dlvsym`.
    unsafe {
        wrapped(
            name,
            DLVSYM.address().map_or(0, |dlvsym| invoke(dlvsym, [handle, name as usize, version])),
        )
    }
}

/// # Safety
/// `name` must be a C string.
unsafe fn wrapped(name: *const c_char, found: usize) -> usize {
    // SAFETY: passed on to the caller.
    let Some(binding) = unsafe { hooked(name) }.filter(|_| found != 0) else { return found };
    if elf::with_object_at(found, |object| object.is_ours()) != Some(true) {
        return super::wrap(binding.hook(), found);
    }
    // The executable's handle searches the global scope, which has our exports.
    // SAFETY: passed on to the caller.
    if binding.real().is_some() { found } else { unsafe { lookup_behind_us(DEFAULT, name) } }
}

fn close(call: &mut Call) -> usize {
    let before = elf::changes();
    let result = call.forward();
    if elf::changes() != before {
        super::forget_addresses();
        session::refresh_modules();
    }
    result
}
