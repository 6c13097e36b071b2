//! Tells the tracker which objects are loaded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::Route;

use super::{cutoff, observe, shielded};
use crate::host::modules;
use crate::host::watch::protection;
use crate::os::sys;

/// The number of the loader's changes that the tracker knows of.
static KNOWN: AtomicU64 = AtomicU64::new(0);

/// Returns whether a stack had led into code that was not on the list.
#[inline]
pub fn refresh_modules_if_wanted() -> bool {
    let is_wanted = modules::is_refresh_wanted();
    if is_wanted {
        refresh_modules();
    }
    is_wanted
}

#[cold]
pub fn refresh_modules() {
    let list = || Some((modules::list_unless(KNOWN.load(Relaxed))?, modules::hidden_heap()));
    let Some(((changes, loaded), hidden_heap)) = shielded(list).flatten() else { return };
    observe("dlclose", |tracker, call| {
        hidden_heap.inspect(|explanation| tracker.blind_spot("heap", explanation));
        // Another thread may have brought a newer list meanwhile.
        if KNOWN.fetch_max(changes, Relaxed) < changes {
            // A library may have made the stacks executable.
            protection::forget_rights();
            let (entries, unloaded) = tracker.host().stacks.set_modules(loaded);
            entries.iter().for_each(|entry| tracker.define(entry));
            // The loader unmaps a library's static buffers without passing a wrapper.
            for span in unloaded {
                tracker.released(call, Route::Unmap, span.outer_pages(sys::page()), cutoff());
            }
        }
    });
}

pub fn forget() {
    KNOWN.store(0, Relaxed);
}
