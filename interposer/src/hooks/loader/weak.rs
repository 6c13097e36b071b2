//! Programs test a weak reference to learn whether their MPI library has a function, as mpi4py
//! does for MPI 4. Our exports would make every test succeed, so such references are cleared.

use std::sync::atomic::AtomicU64;

use crate::os::elf;

pub fn unbind_missing() {
    let Some(ours) = elf::our_span() else { return };
    static SEEN: AtomicU64 = AtomicU64::new(0);
    elf::for_each_new(&SEEN, |object| {
        for reference in object.address_references().filter(|reference| reference.is_weak()) {
            if ours.range().contains(&(reference.target() as u64))
                && crate::hooks::optional_named(reference.name())
                    .is_some_and(|it| it.real().is_none())
            {
                // SAFETY: this is what the loader would have stored without this library.
                unsafe { reference.bind(0) };
            }
        }
    });
}
