//! The section headers, which say where a file's GPU code is.

use std::ops::Range;

use goblin::elf64::header::Header;
use goblin::elf64::section_header::{SHT_NOBITS, SIZEOF_SHDR, SectionHeader};
use scroll::{LE, Pread};

pub struct Sections {
    headers: Vec<SectionHeader>,
    /// Where their names are in the file.
    pub names: Range<u64>,
}

pub struct Section {
    /// The place of its name in the file.
    pub name_at: u64,
    pub range: Range<u64>,
    pub alignment: u64,
}

impl Sections {
    pub fn table(header: &Header) -> Range<u64> {
        header.e_shoff..header.e_shoff.saturating_add(u64::from(header.e_shnum) * SIZEOF_SHDR as u64)
    }

    /// `None` when they have been stripped.
    pub fn parse(header: &Header, table: &[u8]) -> Option<Self> {
        let headers: Vec<SectionHeader> =
            table.chunks_exact(SIZEOF_SHDR).filter_map(|bytes| bytes.pread_with(0, LE).ok()).collect();
        let names = headers.get(usize::from(header.e_shstrndx))?;
        Some(Self { names: names.sh_offset..names.sh_offset.saturating_add(names.sh_size), headers })
    }

    pub fn with_bytes(&self) -> impl Iterator<Item = Section> {
        self.headers.iter().filter(|header| header.sh_type != SHT_NOBITS).map(|header| Section {
            name_at: self.names.start.saturating_add(header.sh_name.into()),
            range: header.sh_offset..header.sh_offset.saturating_add(header.sh_size),
            alignment: header.sh_addralign,
        })
    }
}
