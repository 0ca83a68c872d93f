//! Reads the dynamic tables through the program headers, as the loader does. Sections may be stripped or wrong.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf64::dynamic::{DF_1_NOW, *};
use goblin::elf64::header::{self, Header};
use goblin::elf64::program_header::{PF_X, PT_DYNAMIC, PT_GNU_STACK, PT_INTERP, PT_LOAD, ProgramHeader, SIZEOF_PHDR};
use goblin::elf64::reloc::{Rela, SIZEOF_RELA, r_sym};
use goblin::elf64::sym::{SIZEOF_SYM, STB_LOCAL, STB_WEAK, Sym, st_bind};
use scroll::{LE, Pread};

use super::needles::NEEDLES;
use super::summary::{Binary, Elf, Export, Import, OVER_LIMIT, Summary, SymbolVersion, symbol_hash};
use super::window::Window;
use crate::base::text::from_name;

/// The most that a second pass keeps of one table.
const TABLE_LIMIT: u64 = 128 << 20;
/// Names may overlap in the string table, so their total needs its own limit.
const NAME_BYTES_LIMIT: usize = 256 << 20;
const LIST_LIMIT: usize = 4096;
const TABLES: [u64; 9] =
    [DT_STRTAB, DT_SYMTAB, DT_HASH, DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED, DT_RELA, DT_JMPREL];

fn malformed(machine: Option<u16>, cause: &str) -> Binary {
    Binary::Malformed { machine, cause: cause.to_owned() }
}

/// The header of a file that is worth reading on. The order of the checks is glibc's.
pub fn header(start: &[u8]) -> Result<Header, Binary> {
    let header: Header = match start.pread_with(0, LE) {
        Ok(header) if start.starts_with(header::ELFMAG) => header,
        _ => return Err(Binary::NotElf),
    };
    let refused = |machine, cause| Err(malformed(machine, cause));
    match header.e_ident {
        [_, _, _, _, class, ..] if class != header::ELFCLASS64 => Err(Binary::OtherClass),
        [_, _, _, _, _, order, ..] if order != header::ELFDATA2LSB => {
            refused(Some(header.e_machine), "ELF file data encoding not little-endian")
        }
        [_, _, _, _, _, _, _, abi, ..] if abi != 0 && abi != 3 => {
            refused(Some(header.e_machine), "ELF file OS ABI invalid")
        }
        _ if ![header::ET_DYN, header::ET_EXEC].contains(&header.e_type) => {
            refused(Some(header.e_machine), "only ET_DYN and ET_EXEC can be loaded")
        }
        _ if usize::from(header.e_phentsize) != SIZEOF_PHDR => {
            refused(Some(header.e_machine), "ELF file's phentsize not the expected size")
        }
        _ => Ok(header),
    }
}

pub fn segments(header: &Header, bytes: &[u8]) -> Option<Vec<ProgramHeader>> {
    (0..usize::from(header.e_phnum)).map(|at| bytes.pread_with(at * SIZEOF_PHDR, LE).ok()).collect()
}

/// A table that cannot be read is either outside the window, which a second pass mends, or broken. `found` has what
/// was found outside the tables.
pub fn summarise(header: &Header, window: &Window, found: Elf) -> Summary {
    let extent = |offset: u64, length: u64| {
        offset.min(window.size)..offset.saturating_add(length.min(TABLE_LIMIT)).min(window.size)
    };
    let unread = |ranges: Vec<Range<u64>>, cause: &str| match ranges.iter().all(|range| window.holds(range)) {
        true => Summary::Known(malformed(Some(header.e_machine), cause)),
        false => Summary::Needs(ranges),
    };
    let table = extent(header.e_phoff, u64::from(header.e_phnum) * SIZEOF_PHDR as u64);
    let Some(segments) = segments(header, window.get(&table)) else {
        return unread(vec![table], "cannot read file data");
    };
    if segments.iter().any(|segment| {
        segment.p_type == PT_LOAD
            && segment.p_filesz > 0
            && segment.p_offset.saturating_add(segment.p_filesz) > window.size
    }) {
        return unread(Vec::new(), "the file is cut short");
    }
    let of_type = |kind| segments.iter().find(|segment| segment.p_type == kind);
    let range_of = |kind| of_type(kind).map_or(0..0, |segment| extent(segment.p_offset, segment.p_filesz));
    let dynamic = range_of(PT_DYNAMIC);
    let interpreter = range_of(PT_INTERP);
    if dynamic.is_empty() || !window.holds(&dynamic) || !window.holds(&interpreter) {
        return unread(vec![dynamic, interpreter], "object file has no dynamic section");
    }
    let entries = window.get(&dynamic).chunks_exact(SIZEOF_DYN).filter_map(|bytes| bytes.pread_with::<Dyn>(0, LE).ok());
    let entries: Vec<Dyn> = entries.take_while(|entry| entry.d_tag != DT_NULL).take(LIST_LIMIT + 1).collect();
    if entries.len() > LIST_LIMIT {
        return unread(Vec::new(), OVER_LIMIT);
    }
    let mut tables = Tables {
        window,
        segments: &segments,
        entries,
        ranges: BTreeMap::new(),
        name_bytes: Cell::new(0),
        is_over_limit: Cell::new(false),
    };
    tables.ranges = TABLES.into_iter().filter_map(|tag| Some((tag, tables.locate(tag)?))).collect();
    let mut elf = Elf {
        machine: header.e_machine,
        shared: header.e_type == header::ET_DYN,
        interpreter: c_string(window.get(&interpreter)).map(from_name),
        executable_stack: of_type(PT_GNU_STACK).map(|segment| segment.p_flags & PF_X != 0),
        ..found
    };
    let is_filled = tables.fill(&mut elf).is_some();
    if tables.is_over_limit.get() || tables.states_more_than_limit() {
        return unread(Vec::new(), OVER_LIMIT);
    } else if !is_filled {
        return unread(tables.ranges.into_values().collect(), "its dynamic tables are damaged");
    }
    Summary::Known(elf.sealed())
}

fn c_string(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..memchr::memchr(0, bytes)?])
}

struct Tables<'a> {
    window: &'a Window,
    segments: &'a [ProgramHeader],
    entries: Vec<Dyn>,
    ranges: BTreeMap<u64, Range<u64>>,
    name_bytes: Cell<usize>,
    is_over_limit: Cell<bool>,
}

impl Tables<'_> {
    fn keeps_within(&self, count: usize, limit: usize) -> Option<()> {
        self.is_over_limit.update(|is_over| is_over || count > limit);
        (count <= limit).then_some(())
    }

    fn states_more_than_limit(&self) -> bool {
        let mut sizes = [DT_STRSZ, DT_RELASZ, DT_PLTRELSZ].into_iter().filter_map(|tag| self.value(tag));
        sizes.any(|size| (TABLE_LIMIT + 1..=self.window.size).contains(&size))
    }

    fn value(&self, tag: u64) -> Option<u64> {
        self.entries.iter().rfind(|entry| entry.d_tag == tag).map(|entry| entry.d_val)
    }

    /// From an address to the end of its segment, as file offsets.
    fn mapped(&self, address: u64) -> Option<Range<u64>> {
        let holds = |segment: &&ProgramHeader| {
            segment.p_type == PT_LOAD && address.checked_sub(segment.p_vaddr).is_some_and(|at| at < segment.p_filesz)
        };
        let segment = self.segments.iter().rfind(holds)?;
        Some(segment.p_offset + (address - segment.p_vaddr)..segment.p_offset + segment.p_filesz)
    }

    /// Most tables have no size of their own, and end where the next one starts at the latest.
    fn locate(&self, tag: u64) -> Option<Range<u64>> {
        let address = self.value(tag)?;
        let stated = match tag {
            DT_STRTAB => self.value(DT_STRSZ),
            DT_RELA => self.value(DT_RELASZ),
            DT_JMPREL => self.value(DT_PLTRELSZ),
            _ => None,
        };
        let to_next =
            || TABLES.iter().filter_map(|&other| self.value(other)?.checked_sub(address)).filter(|&gap| gap > 0).min();
        let range = self.mapped(address)?;
        Some(range.start..range.end.min(range.start + stated.or_else(to_next).unwrap_or(TABLE_LIMIT).min(TABLE_LIMIT)))
    }

    fn table(&self, tag: u64) -> &[u8] {
        self.ranges.get(&tag).map_or(&[], |range| self.window.get(range))
    }

    fn name(&self, offset: u64) -> Option<&[u8]> {
        let name = c_string(self.table(DT_STRTAB).get(usize::try_from(offset).ok()?..)?)?;
        self.name_bytes.set(self.name_bytes.get() + name.len());
        self.keeps_within(self.name_bytes.get(), NAME_BYTES_LIMIT).map(|()| name)
    }

    fn names(&self, tag: u64) -> Option<Vec<String>> {
        self.entries
            .iter()
            .filter(|entry| entry.d_tag == tag)
            .map(|entry| self.name(entry.d_val).map(from_name))
            .collect()
    }

    fn fill(&self, elf: &mut Elf) -> Option<()> {
        elf.needed = self.names(DT_NEEDED)?;
        (elf.soname, elf.rpath, elf.runpath) =
            (self.names(DT_SONAME)?.pop(), self.names(DT_RPATH)?.pop(), self.names(DT_RUNPATH)?.pop());
        let binds_now = self.value(DT_BIND_NOW).is_some() || self.value(DT_FLAGS).unwrap_or(0) & DF_BIND_NOW != 0;
        elf.flags = self.value(DT_FLAGS_1).unwrap_or(0) | if binds_now { DF_1_NOW } else { 0 };
        elf.has_symbol_versions = self.value(DT_VERSYM).is_some();
        elf.versions = self.versions()?;
        for index in self.hashed_symbols()? {
            let (symbol, version) = self.symbol(index)?;
            if symbol.st_shndx != 0 && st_bind(symbol.st_info) != STB_LOCAL {
                let name = self.name(symbol.st_name.into())?;
                elf.exports.push(Export { hash: symbol_hash(name), version });
                if name.starts_with(NEEDLES.labelled_tables.as_bytes()) && elf.labels.len() < 64 {
                    elf.labels.extend(self.label(symbol.st_value).map(|label| (from_name(name), label)));
                }
            }
        }
        elf.exports.sort_unstable();
        // An undefined symbol that no relocation uses is never looked up.
        let mut used = BTreeMap::new();
        for (tag, deferrable) in [(DT_JMPREL, true), (DT_RELA, false)] {
            used.extend(
                self.relocations(tag)?
                    .map(|entry| r_sym(entry.r_info))
                    .filter(|&index| index != 0)
                    .map(|index| (index, deferrable)),
            );
        }
        for (index, deferrable) in used {
            let (symbol, version) = self.symbol(index as usize)?;
            if symbol.st_shndx == 0 && ![STB_WEAK, STB_LOCAL].contains(&st_bind(symbol.st_info)) {
                elf.imports.push(Import { name: from_name(self.name(symbol.st_name.into())?), version, deferrable });
            }
        }
        Some(())
    }

    fn symbol(&self, index: usize) -> Option<(Sym, u16)> {
        let version =
            if self.value(DT_VERSYM).is_some() { self.table(DT_VERSYM).pread_with(index * 2, LE).ok()? } else { 1 };
        Some((self.table(DT_SYMTAB).pread_with(index * SIZEOF_SYM, LE).ok()?, version))
    }

    fn relocations(&self, tag: u64) -> Option<impl Iterator<Item = Rela>> {
        let whole = self.ranges.get(&tag).is_none_or(|range| self.window.holds(range));
        whole.then(|| self.table(tag).chunks_exact(SIZEOF_RELA).filter_map(|bytes| bytes.pread_with(0, LE).ok()))
    }

    /// The symbols that a lookup can find. Only the hash tables tell how many there are.
    fn hashed_symbols(&self) -> Option<Range<usize>> {
        let word =
            |table: &[u8], at: usize| table.pread_with::<u32>(at.checked_mul(4)?, LE).ok().map(|word| word as usize);
        if self.value(DT_GNU_HASH).is_none() {
            return if self.value(DT_HASH).is_some() { Some(0..word(self.table(DT_HASH), 1)?) } else { Some(0..0) };
        }
        let table = self.table(DT_GNU_HASH);
        let buckets = word(table, 0)?;
        let first = word(table, 1)?;
        let buckets_at = 4 + 2 * word(table, 2)?;
        let mut last = (0..buckets).try_fold(0, |last, bucket| Some(word(table, buckets_at + bucket)?.max(last)))?;
        if last < first.max(1) {
            return Some(0..0);
        }
        while word(table, buckets_at + buckets + last - first)? & 1 == 0 {
            last += 1;
        }
        Some(first..last + 1)
    }

    fn versions(&self) -> Option<Vec<SymbolVersion>> {
        const BASE: u16 = 1;
        const WEAK: u16 = 2;
        let half = |table: &[u8], at: usize| table.pread_with::<u16>(at, LE).ok();
        let word = |table: &[u8], at: usize| table.pread_with::<u32>(at, LE).ok().map(|word| word as usize);
        let name = |table: &[u8], at: usize| self.name(word(table, at)? as u64).map(from_name);
        // Records are linked by offsets, which `next` is the place of.
        let chain = |table: &[u8], mut at: usize, next: usize| {
            let mut records = vec![at];
            while let step @ 1.. = word(table, at + next)? {
                at += step;
                records.push(at);
                self.keeps_within(records.len(), LIST_LIMIT)?;
            }
            Some(records)
        };
        let mut versions = Vec::new();
        if self.value(DT_VERDEF).is_some() {
            let table = self.table(DT_VERDEF);
            for at in chain(table, 0, 16)? {
                // The base entry names the file, and its symbols count as unversioned.
                let index = if half(table, at + 2)? & BASE == 0 { half(table, at + 4)? } else { u16::MAX };
                versions.push(SymbolVersion {
                    index,
                    name: name(table, at + word(table, at + 12)?)?,
                    needed_from: None,
                    weak: false,
                });
            }
        }
        if self.value(DT_VERNEED).is_some() {
            let table = self.table(DT_VERNEED);
            for file in chain(table, 0, 12)? {
                for at in chain(table, file + word(table, file + 8)?, 12)? {
                    let weak = half(table, at + 4)? & WEAK != 0;
                    let index = half(table, at + 6)? & 0x7fff;
                    versions.push(SymbolVersion {
                        index,
                        name: name(table, at + 8)?,
                        needed_from: Some(name(table, file + 4)?),
                        weak,
                    });
                    self.keeps_within(versions.len(), LIST_LIMIT)?;
                }
            }
        }
        Some(versions)
    }

    /// The string that the pointer at `address` will point to once it is relocated.
    fn label(&self, address: u64) -> Option<String> {
        let pointer = match self.relocations(DT_RELA)?.find(|entry| entry.r_offset == address) {
            Some(entry) if r_sym(entry.r_info) == 0 => entry.r_addend.cast_unsigned(),
            Some(entry) => self.symbol(r_sym(entry.r_info) as usize)?.0.st_value.wrapping_add_signed(entry.r_addend),
            // Packed relative relocations leave the value in place.
            None => self.window.get(&self.mapped(address)?).pread_with(0, LE).ok()?,
        };
        let text = c_string(self.window.get(&self.mapped(pointer).filter(|_| pointer != 0)?))?;
        (!text.is_empty() && text.len() < 100 && text.is_ascii()).then(|| from_name(text))
    }
}
