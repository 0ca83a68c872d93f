//! Which parts of a streaming file are worth keeping.

use std::ops::Range;

use goblin::elf64::header::Header;
use goblin::elf64::program_header::{PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD};

use super::linkage;
use super::window::SMALL;

/// GNU ld's first segment, when it has no code, holds nothing but tables.
const TABLE_SEGMENT: u64 = 40 << 20;
/// In lld's, the constants and the unwinding data follow them. libtorch's tables take 16 MiB, and libtriton's 21.
const MIXED_SEGMENT: u64 = 26 << 20;
const BUDGET: u64 = 64 << 20;

/// Where linkers and patchelf put the tables: at the start, or in small segments near `.dynamic`, which tells only
/// afterwards where they were.
pub fn likely_ranges(header: &Header, start: &[u8], size: u64) -> Vec<Range<u64>> {
    let segments = start
        .get(usize::try_from(header.e_phoff).unwrap_or(usize::MAX)..)
        .and_then(|bytes| linkage::segments(header, bytes));
    let Some(segments) = segments.filter(|_| size > SMALL) else {
        return vec![0..SMALL, size.saturating_sub(SMALL)..size];
    };
    let mut ranges = Vec::from_iter(Some(0..start.len() as u64));
    let mut left = BUDGET;
    let unwinding = segments.iter().find(|segment| segment.p_type == PT_GNU_EH_FRAME).map(|segment| segment.p_offset);
    for segment in &segments {
        let first = segment.p_type == PT_LOAD && segment.p_offset == 0;
        let code = segment.p_flags & PF_X != 0;
        let length = match segment.p_type {
            PT_LOAD if first && code => segment.p_filesz.min(SMALL),
            PT_LOAD if first && unwinding.is_some_and(|at| at < segment.p_filesz) => {
                segment.p_filesz.min(MIXED_SEGMENT)
            }
            PT_LOAD if first => segment.p_filesz.min(TABLE_SEGMENT),
            PT_LOAD if !code && segment.p_filesz <= SMALL => segment.p_filesz,
            PT_DYNAMIC => segment.p_filesz.min(SMALL),
            _ => 0,
        };
        if length <= left {
            left -= length;
            ranges.push(segment.p_offset..segment.p_offset.saturating_add(length));
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use goblin::elf64::program_header::{PF_R, ProgramHeader, SIZEOF_PHDR};
    use scroll::{LE, Pwrite};

    use super::*;

    #[test]
    fn less_is_kept_of_a_first_segment_that_also_has_constants() {
        let kept_with_unwinding_at = |p_offset| {
            let mut start = [0; 2 * SIZEOF_PHDR];
            let first = ProgramHeader { p_type: PT_LOAD, p_flags: PF_R, p_filesz: 30 << 20, ..Default::default() };
            start.pwrite_with(first, 0, LE).unwrap();
            let unwinding = ProgramHeader { p_type: PT_GNU_EH_FRAME, p_offset, ..Default::default() };
            start.pwrite_with(unwinding, SIZEOF_PHDR, LE).unwrap();
            likely_ranges(&Header { e_phnum: 2, ..Default::default() }, &start, 100 << 20)[1].end
        };
        assert_eq!(kept_with_unwinding_at(90 << 20), 30 << 20);
        assert_eq!(kept_with_unwinding_at(29 << 20), MIXED_SEGMENT);
    }
}
