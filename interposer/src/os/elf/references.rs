//! What an object takes from others: the libraries that it needs, and the words in which the
//! loader stores their symbols' addresses.

use libc::Elf64_Rela;
use pinwatch_trace::Span;

use super::Object;
use crate::os::arch;
use crate::os::sys;

const DT_NEEDED: u64 = 1;
const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_SONAME: u64 = 14;
const DT_JMPREL: u64 = 23;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const STB_WEAK: u8 = 2;

pub struct Reference<'a> {
    object: &'a Object<'a>,
    symbol: usize,
    place: *mut usize,
}

impl Object<'_> {
    pub fn needs(&self, other: &Object) -> bool {
        let soname = other.symbols().zip(other.dynamic(DT_SONAME)).map(|(all, at)| all.string(at));
        let names = [other.path().to_bytes(), soname.unwrap_or(other.file_name())];
        self.symbols().is_some_and(|all| {
            self.dynamic_values(DT_NEEDED).any(|at| names.contains(&all.string(at)))
        })
    }

    /// Those through which the object takes a symbol's address.
    pub fn address_references(&self) -> impl Iterator<Item = Reference<'_>> {
        let without_symbol = self.dynamic(DT_RELACOUNT).unwrap_or(0) as usize;
        let all = self.relocations(DT_RELA, DT_RELASZ).iter().skip(without_symbol);
        all.filter(|relocation| arch::ADDRESS_RELOCATIONS.contains(&(relocation.r_info as u32)))
            .map(|relocation| self.reference(relocation))
    }

    /// Those through which it only calls. Until the first call, one may lead to its own code.
    pub fn call_references(&self) -> impl Iterator<Item = Reference<'_>> {
        self.relocations(DT_JMPREL, DT_PLTRELSZ).iter().map(|relocation| self.reference(relocation))
    }

    fn relocations(&self, table: u64, size: u64) -> &[Elf64_Rela] {
        let count = self.dynamic(size).unwrap_or(0) as usize / size_of::<Elf64_Rela>();
        // SAFETY: the dynamic section gives the table's address and size.
        self.table(table).map_or(&[], |table| unsafe { std::slice::from_raw_parts(table, count) })
    }

    fn reference(&self, relocation: &Elf64_Rela) -> Reference<'_> {
        let place = self.bias().wrapping_add(relocation.r_offset) as *mut usize;
        Reference { object: self, symbol: (relocation.r_info >> 32) as usize, place }
    }
}

impl Reference<'_> {
    pub fn name(&self) -> &[u8] {
        self.object.symbols().map_or(&[], |all| all.get(self.symbol).1)
    }

    /// Whether the object can do without the symbol.
    pub fn is_weak(&self) -> bool {
        let symbol = self.object.symbols().map(|all| all.entry(self.symbol));
        symbol.is_some_and(|symbol| symbol.st_shndx == 0 && symbol.st_info >> 4 == STB_WEAK)
    }

    pub fn target(&self) -> usize {
        // SAFETY: a relocation's place is a word of the object.
        unsafe { self.place.read_unaligned() }
    }

    /// # Safety
    /// `target` must be able to stand for the symbol.
    pub unsafe fn bind(&self, target: usize) {
        let size = sys::page();
        let page = self.place as u64 / size * size;
        // The loader protects the pages of this segment but for a last, partial one.
        let is_protected = |segment: Span| {
            (segment.start / size * size..segment.end / size * size).contains(&page)
        };
        let is_protected = self.object.segments(libc::PT_GNU_RELRO).any(is_protected);
        // SAFETY: the page is the object's relocated data, and gets its protection back.
        unsafe {
            let protect = |access: i32| {
                sys::call(libc::SYS_mprotect, [page as usize, size as usize, access as usize])
            };
            if !is_protected || protect(libc::PROT_READ | libc::PROT_WRITE).is_ok() {
                self.place.write_unaligned(target);
            }
            if is_protected {
                let _ = protect(libc::PROT_READ);
            }
        }
    }
}
