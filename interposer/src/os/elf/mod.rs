//! Reads the loaded objects' own tables. Unlike `dlsym`, this allocates nothing, leaves
//! `dlerror` alone, and sees libraries that were loaded with `RTLD_LOCAL`.

mod iteration;
mod references;

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use pinwatch_trace::Span;

use crate::os::arch;

const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const VERSION_HIDDEN: u16 = 0x8000;
const NT_GNU_BUILD_ID: u32 = 3;

/// An object that stays loaded for as long as this borrow lasts.
pub struct Object<'a>(&'a dl_phdr_info);

/// Visits the objects in load order until `visit` returns something.
pub fn find<R>(mut visit: impl FnMut(&Object) -> Option<R>) -> Option<R> {
    type Step<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: `step` is the closure below, and the loader keeps `info` valid meanwhile.
        unsafe { (*step.cast::<Step>())(&Object(&*info)).into() }
    }
    let mut found = None;
    let mut step: Step = &mut |object| {
        found = visit(object);
        found.is_some()
    };
    // SAFETY: the callback gets the data that it expects.
    unsafe { iteration::of_libc()(Some(callback), (&raw mut step).cast()) };
    found
}

pub fn for_each(mut visit: impl FnMut(&Object)) {
    find(|object| {
        visit(object);
        None::<()>
    });
}

/// Visits the objects that were loaded since `seen` was last used, and perhaps a few more.
pub fn for_each_new(seen: &AtomicU64, mut visit: impl FnMut(&Object)) {
    let (mut count, mut loads) = (0u64, 0);
    for_each(|object| (count, loads) = (count + 1, object.0.dlpi_adds));
    let (mut old, mut now) = (count.saturating_sub(loads - seen.load(Relaxed).min(loads)), 0);
    for_each(|object| {
        // If another thread has changed the list meanwhile, the count is of no use.
        now = object.0.dlpi_adds;
        if old == 0 || now != loads { visit(object) } else { old -= 1 }
    });
    seen.store(now, Relaxed);
}

/// Grows whenever an object is loaded or unloaded.
pub fn changes() -> u64 {
    find(|object| Some(object.0.dlpi_adds + object.0.dlpi_subs)).unwrap_or(0)
}

pub fn our_span() -> Option<Span> {
    find(|object| object.is_ours().then(|| object.span()))
}

/// Visits the objects that were loaded after this library.
pub fn find_after_ours<R>(mut visit: impl FnMut(&Object) -> Option<R>) -> Option<R> {
    let mut passed = false;
    find(|object| {
        let found = if passed { visit(object) } else { None };
        passed |= object.is_ours();
        found
    })
}

/// The definition that one of our exports stands in front of.
pub fn next(name: &str) -> Option<usize> {
    find_after_ours(|object| object.symbol(name))
}

/// The first definition other than our exports. For a variable, that may be the executable's copy.
pub fn first(name: &str) -> Option<usize> {
    find(|object| object.symbol(name).filter(|_| !object.is_ours()))
}

pub fn with_object_at<R>(address: usize, mut visit: impl FnMut(&Object) -> R) -> Option<R> {
    find(|object| object.contains(address).then(|| visit(object)))
}

impl Object<'_> {
    /// Empty for the executable.
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader's names end in a NUL.
        if self.0.dlpi_name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.0.dlpi_name) } }
    }

    pub fn file_name(&self) -> &[u8] {
        self.path().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn bias(&self) -> u64 {
        self.0.dlpi_addr
    }

    pub fn span(&self) -> Span {
        self.segments(libc::PT_LOAD).reduce(Span::envelope).unwrap_or_default()
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|segment| segment.range().contains(&(address as u64)))
    }

    pub fn is_ours(&self) -> bool {
        self.contains(arch::call_on_stack as *const () as usize)
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = Span> {
        // SAFETY: the loader gives the headers' address and number.
        let headers: &[Elf64_Phdr] =
            unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let of_kind = headers.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|header| Span::new(self.bias().wrapping_add(header.p_vaddr), header.p_memsz))
    }

    /// The bytes of `span`, if the object has them mapped.
    pub fn bytes(&self, span: Span) -> Option<&[u8]> {
        self.segments(libc::PT_LOAD).find(|segment| segment.contains(span))?;
        // SAFETY: the span lies within a loaded segment.
        Some(unsafe { std::slice::from_raw_parts(span.start as *const u8, span.len() as usize) })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.segments(libc::PT_NOTE).find_map(|segment| {
            let mut notes = self.bytes(segment)?;
            loop {
                let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?));
                let (start, length) =
                    (12 + (word(0)? as usize).next_multiple_of(4), word(4)? as usize);
                if word(8)? == NT_GNU_BUILD_ID && notes.get(12..start)? == b"GNU\0" {
                    return notes.get(start..start + length);
                }
                notes = notes.get(start + length.next_multiple_of(4)..)?;
            }
        })
    }

    /// The address of the default version of a symbol that the object defines.
    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.definition(name, false)
    }

    /// As [`Self::symbol`], for a version that `dlsym` skips.
    pub fn hidden_symbol(&self, name: &str) -> Option<usize> {
        self.definition(name, true)
    }

    fn definition(&self, name: &str, is_hidden: bool) -> Option<usize> {
        let (mut candidates, symbols) = (self.candidates(name)?, self.symbols()?);
        let versions = self.table::<u16>(DT_VERSYM);
        let matches = |&index: &usize| {
            let (symbol, symbol_name) = symbols.get(index);
            // SAFETY: the version table has an entry for each symbol.
            let hidden = versions
                .is_some_and(|versions| unsafe { *versions.add(index) } & VERSION_HIDDEN != 0);
            symbol.st_shndx != 0 && hidden == is_hidden && symbol_name == name.as_bytes()
        };
        let (symbol, _) = symbols.get(candidates.find(matches)?);
        let address = self.bias().wrapping_add(symbol.st_value) as usize;
        if symbol.st_info & 0xf != STT_GNU_IFUNC {
            return Some(address);
        }
        // SAFETY: such a symbol is a function that returns the real one.
        Some(unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(address)() })
    }

    /// The indices of the symbols that could have this name.
    fn candidates(&self, name: &str) -> Option<std::ops::Range<usize>> {
        // SAFETY: both tables are walked as the loader itself walks them.
        unsafe {
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                return Some(0..*self.table::<u32>(DT_HASH)?.add(1) as usize);
            };
            let [bucket_count, first_hashed, bloom_words] =
                table.cast::<[u32; 3]>().read().map(|word| word as usize);
            let hash = name
                .bytes()
                .fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            // One of the filter's two bits turns away most names that the object lacks.
            let filter =
                table.add(4).cast::<u64>().add((hash as usize / 64).checked_rem(bloom_words)?);
            (filter.read_unaligned() >> (hash % 64) & 1 != 0).then_some(())?;
            let buckets = table.add(4 + bloom_words * 2);
            let start = *buckets.add((hash as usize).checked_rem(bucket_count)?) as usize;
            let chain =
                buckets.add(bucket_count + start.checked_sub(first_hashed).filter(|_| start != 0)?);
            Some(start..start + (0..).take_while(|&step| *chain.add(step) & 1 == 0).count() + 1)
        }
    }

    fn symbols(&self) -> Option<Symbols<'_>> {
        Some(Symbols {
            table: self.table(DT_SYMTAB)?,
            names: self.table(DT_STRTAB)?,
            object: std::marker::PhantomData,
        })
    }

    fn dynamic(&self, tag: u64) -> Option<u64> {
        self.dynamic_values(tag).next()
    }

    fn dynamic_values(&self, tag: u64) -> impl Iterator<Item = u64> {
        // SAFETY: the dynamic segment is an array of tag and value pairs.
        let entries = self.segments(libc::PT_DYNAMIC).next().map_or(&[][..], |section| unsafe {
            std::slice::from_raw_parts(
                section.start as *const [u64; 2],
                section.len() as usize / 16,
            )
        });
        let used = entries.iter().take_while(|entry| entry[0] != 0);
        used.filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader relocates these addresses in place, except in read-only dynamic sections.
    fn table<T>(&self, tag: u64) -> Option<*const T> {
        let address = self.dynamic(tag).filter(|&address| address != 0)?;
        Some(if self.contains(address as usize) {
            address
        } else {
            address.wrapping_add(self.bias())
        } as *const T)
    }
}

#[derive(Clone, Copy)]
struct Symbols<'a> {
    table: *const Elf64_Sym,
    names: *const libc::c_char,
    object: std::marker::PhantomData<&'a ()>,
}

impl<'a> Symbols<'a> {
    fn entry(self, index: usize) -> &'a Elf64_Sym {
        // SAFETY: indices come from the object's own hash and relocation tables.
        unsafe { &*self.table.add(index) }
    }

    fn get(self, index: usize) -> (&'a Elf64_Sym, &'a [u8]) {
        let symbol = self.entry(index);
        (symbol, self.string(symbol.st_name.into()))
    }

    fn string(self, offset: u64) -> &'a [u8] {
        // SAFETY: offsets come from the object's own tables, and lead to NUL-terminated strings.
        unsafe { CStr::from_ptr(self.names.add(offset as usize)) }.to_bytes()
    }
}
