//! Reads what Open MPI decided from its exported variables. `MPI_T` would load components that
//! the job excluded, and so change it.

use std::ffi::CStr;

use pinwatch_trace::facts;

use super::lifecycle::state;
use crate::dispatch::invoke;
use crate::os::sys::{address_of, address_of_mut};
use crate::os::{elf, sys};

/// Where a component has its framework's name and its own, from version 2 on.
const FRAMEWORK_NAME: usize = 40;
const COMPONENT_NAME: usize = 84;
/// Where a list has its sentinel, and where an item has the next item and then its component.
const SENTINEL: usize = 16;
const NEXT_ITEM: usize = 16;
const ITEM_COMPONENT: usize = 40;

/// These layouts are not an interface, so no address is trusted.
fn read<T: Copy>(address: usize) -> Option<T> {
    let is_readable =
        sys::is_readable(address as u64) && sys::is_readable((address + size_of::<T>() - 1) as u64);
    // SAFETY: both ends were readable just now, and `T` is an integer or an array of bytes.
    is_readable.then(|| unsafe { (address as *const T).read_unaligned() })
}

fn component_name(framework: &str, component: usize) -> Option<String> {
    let text = |offset: usize| {
        let bytes: [u8; 32] = read(component.checked_add(offset)?)?;
        Some(CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?.to_owned())
    };
    (text(FRAMEWORK_NAME)? == framework).then(|| text(COMPONENT_NAME))?
}

fn selected_btls() -> Option<String> {
    let sentinel = elf::first("mca_btl_base_modules_initialized")? + SENTINEL;
    let next =
        |item: &usize| read::<usize>(item.checked_add(NEXT_ITEM)?).filter(|&next| next != sentinel);
    let items = std::iter::successors(next(&sentinel), next).take(64);
    let mut names: Vec<String> = items
        .filter_map(|item| component_name("btl", read(item.checked_add(ITEM_COMPONENT)?)?))
        .collect();
    names.sort_unstable();
    names.dedup();
    (!names.is_empty()).then(|| names.join(","))
}

pub fn describe() {
    let pml = elf::first("mca_pml_base_selected_component")
        .and_then(|component| component_name("pml", component));
    let mtl = elf::first("ompi_mtl_base_selected_component")
        .and_then(|pointer| component_name("mtl", read(pointer)?));
    for (framework, names) in [("pml", pml), ("mtl", mtl), ("btl", selected_btls())] {
        names.inspect(|names| state(&[facts::COMPONENTS, framework].concat(), names));
    }
    state_leave_pinned();
    state_leave_pinned_source();
}

pub fn state_leave_pinned() {
    let variable = |new, old| elf::first(new).or_else(|| elf::first(old));
    if let Some(value) =
        variable("opal_leave_pinned", "ompi_mpi_leave_pinned").and_then(read::<i32>)
    {
        state(facts::LEAVE_PINNED, value);
    }
    if variable("opal_leave_pinned_pipeline", "ompi_mpi_leave_pinned_pipeline").and_then(read::<u8>)
        == Some(1)
    {
        state(facts::LEAVE_PINNED_PIPELINE, 1);
    }
}

fn state_leave_pinned_source() -> Option<()> {
    const SOURCES: [&str; 6] =
        ["default", "command line", "environment", "file", "library", "override file"];
    let (find, get) =
        (elf::next("mca_base_var_find_by_name")?, elf::next("mca_base_var_get_value")?);
    let (mut index, mut value, mut source, mut file) = (0i32, 0usize, 0u32, 0usize);
    // SAFETY: the first takes a name and a pointer to the index; the second that index, and
    // pointers to a pointer, an enumeration and a string.
    unsafe {
        (invoke(find, [address_of(c"mpi_leave_pinned"), address_of_mut(&mut index)]) as i32 == 0)
            .then_some(())?;
        let outputs =
            [address_of_mut(&mut value), address_of_mut(&mut source), address_of_mut(&mut file)];
        (invoke(get, [index as usize, outputs[0], outputs[1], outputs[2]]) as i32 == 0)
            .then_some(())?;
        if file != 0 {
            state(facts::LEAVE_PINNED_FILE, CStr::from_ptr(file as _).to_string_lossy());
        }
    }
    SOURCES.get(source as usize).map(|source| state(facts::LEAVE_PINNED_SOURCE, source))
}
