//! The binary formats.

use std::io::{BufReader, Cursor};
use std::sync::Arc;

use serde_json::json;

use crate::base::path::clean;
use crate::elf::{Binary, Elf, Reading, Summariser, Summary, summarise_at};
use crate::host::config_space;
use crate::image::Digest;
use crate::index::{EntryKind, TablePosition, Wanted, scan};
use crate::input::Merged;
use crate::loader::{LdCache, Libc};
use crate::rootfs::Files;
use crate::source::root_partition;
use crate::target::PLATFORMS;

/// A file gives the same tables whether it streams past whole, streams past in small chunks, or is read by offset.
pub fn elf(input: &[u8]) {
    let size = input.len() as u64;
    let streamed =
        |chunk: usize| match Summariser::default().summarise(&mut BufReader::with_capacity(chunk, input), size, &[]) {
            Ok(Summary::Known(binary)) => binary,
            other => panic!("a small file is kept whole, and gave {other:?}"),
        };
    let read_at = |at: u64, buffer: &mut [u8]| {
        buffer.copy_from_slice(&input[at as usize..][..buffer.len()]);
        Ok(())
    };
    let tables = |binary: Binary| match binary {
        Binary::Elf(elf) => {
            format!("{:?}", Elf { markers: Vec::new(), gpu_code: None, fingerprint: 0, ..Elf::clone(&elf) })
        }
        Binary::Script { .. } => "a script".to_owned(),
        other => format!("{other:?}"),
    };
    let all = [
        streamed(input.len().max(1)),
        streamed(61),
        summarise_at(&read_at, size, Reading::Whole).expect("reading cannot fail"),
    ];
    // A stream also meets what only looks like GPU code, so it may be the only one to give up.
    let code = |binary: &Binary| {
        if let Binary::Elf(elf) = binary { elf.gpu_code.clone().filter(|it| !it.is_damaged) } else { None }
    };
    let codes: Vec<String> = all.iter().filter_map(code).map(|it| format!("{it:?}")).collect();
    assert!(codes.iter().all(|it| *it == codes[0]), "{codes:?}");
    let [whole, in_chunks, by_offset] = all.map(tables);
    assert_eq!([&in_chunks, &by_offset], [&whole; 2]);
}

/// What was read can be searched, and survives being written.
pub fn ld_cache(input: &[u8]) {
    let cache = LdCache::parse(input);
    let machine = &PLATFORMS.machine[0];
    let libc = Libc::find(&Files::new(Arc::new(Merged::new(Vec::new(), &[]).expect("empty"))), machine, None);
    let sorted = LdCache::sorted(cache.entries.clone());
    for entry in cache.entries.iter().take(50) {
        cache.lookup(&entry.key, machine, &libc);
        let is_plain = entry.flags == machine.cache_flags && entry.hwcaps.is_none() && entry.legacy == 0;
        assert!(!is_plain || sorted.lookup(&entry.key, machine, &libc).is_some(), "{entry:?} is lost");
    }
    let paths = |cache: &LdCache| Vec::from_iter(cache.entries.iter().map(|it| (it.key.clone(), it.path.clone())));
    assert_eq!(paths(&LdCache::parse(&sorted.to_bytes())), paths(&sorted));
}

/// Whatever a tar names, the merged tree has only clean paths, and each can be looked up.
pub fn layer(input: &[u8]) {
    let Ok(index) = scan(input, Wanted::default(), None).map(Arc::new) else { return };
    let Ok(tree) = Merged::new(vec![Arc::clone(&index), index], &[]) else { return };
    let files = Files::new(Arc::new(tree));
    for path in files.tree.find("/", &|_| true) {
        assert!(path == clean(&path) && files.tree.stat(&path).is_some(), "{path:?}");
        files.read(&path);
    }
}

/// Each file's chunks cover it without a gap, and are stored in that order before the table.
pub fn contents_table(input: &[u8]) {
    const START: u64 = 1 << 20;
    let digest = Digest::of(input).to_string();
    let annotations = json!({
        "io.containers.zstd-chunked.manifest-position": format!("{START}:{}", input.len()),
        "io.containers.zstd-chunked.manifest-checksum": digest,
    });
    let layer = json!({"mediaType": "", "digest": digest, "size": u64::MAX, "annotations": annotations});
    let table = TablePosition::of(&serde_json::from_value(layer).expect("a descriptor")).expect("a position");
    let Ok((index, chunks)) = table.read(input) else { return };
    for entry in &index.entries {
        let EntryKind::File { size: size @ 1.., .. } = entry.kind else { continue };
        let (read, stored) = chunks[&entry.path].iter().fold((0, 0), |(read, stored), chunk| {
            assert!(chunk.bytes.start == read && read <= chunk.bytes.end);
            assert!(stored <= chunk.stored.start && chunk.stored.start <= chunk.stored.end);
            (chunk.bytes.end, chunk.stored.end)
        });
        assert!(read == size && stored <= START);
    }
}

pub fn sif(input: &[u8]) {
    if let Ok(root) = root_partition(Cursor::new(input)) {
        assert!(root.start <= root.end && root.end <= input.len() as u64);
    }
}

/// Without root the kernel shows 64 bytes, and that must never read as "no ACS".
pub fn pci(input: &[u8]) {
    config_space::link(input);
    let control = config_space::acs_control(input);
    assert!(input.len() >= 256 || control.is_err());
    control.ok().flatten().map(config_space::acs_flags);
}
