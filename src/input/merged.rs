//! Layers stacked as an overlay runtime stacks them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};

use crate::base::path;
use crate::base::text::shortened;
use crate::elf::{Binary, Reading, Summary};
use crate::excerpt::Excerpt;
use crate::image::{Image, Layer};
use crate::index::{Entry, EntryKind, LayerIndex, Wanted, check_entry_count};
use crate::mount::Origin;
use crate::rootfs::{CONTENT_LIMIT, FolderExtras, Kind, Ownership, Stat, Tree, Unread};

const ROOT: usize = 0;
const LINK_LIMIT: usize = 40;
/// One short path can imply two thousand folders, so these have a limit of their own.
const IMPLIED_FOLDER_LIMIT: usize = 500_000;

struct Slot {
    /// The layer that put this name here.
    layer: usize,
    /// The layer and entry that hold its metadata and content. A folder that a tar only implies has none.
    entry: Option<(u32, u32)>,
    children: BTreeMap<Box<str>, usize>,
}

pub struct Merged {
    layers: Vec<Arc<LayerIndex>>,
    steps: Vec<Option<String>>,
    slots: Vec<Slot>,
    implied_folders: usize,
    /// Symlinks that a later layer wrote through without naming them. Overlay runtimes replace those with a folder.
    hidden_symlinks: Vec<String>,
    misses: Mutex<BTreeMap<usize, Wanted>>,
}

impl Merged {
    pub fn new(layers: Vec<Arc<LayerIndex>>, described: &[Layer]) -> Result<Self> {
        check_entry_count(layers.iter().map(|layer| layer.entries.len()).sum())?;
        let root = Slot { layer: 0, entry: None, children: BTreeMap::new() };
        let mut merged = Self {
            layers: layers.clone(),
            steps: described.iter().map(|layer| layer.step.clone()).collect(),
            slots: vec![root],
            implied_folders: 0,
            hidden_symlinks: Vec::new(),
            misses: Mutex::default(),
        };
        for (layer, index) in layers.iter().enumerate() {
            merged.apply(layer, index)?;
        }
        Ok(merged)
    }

    pub fn as_origin(&self, image: &Image, trusted: Option<(String, usize)>) -> Origin {
        Origin::Layers {
            digest: image.digest.clone(),
            layers: image.layers.clone(),
            hidden_symlinks: self.hidden_symlinks.clone(),
            trusted,
        }
    }

    /// What was asked for and is not in the indexes, by layer.
    pub fn take_misses(&self) -> BTreeMap<usize, Wanted> {
        std::mem::take(&mut self.misses.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn apply(&mut self, layer: usize, index: &LayerIndex) -> Result<()> {
        // A whiteout hides lower layers only, wherever it stands in the tar.
        for entry in &index.entries {
            if let Some(hidden) = path::file_name(&entry.path).strip_prefix(".wh.")
                && let Some(folder) = self.lookup(path::parent(&entry.path))
            {
                match hidden {
                    ".wh..opq" => self.slots[folder].children.clear(),
                    _ => _ = self.slots[folder].children.remove(hidden),
                }
            }
        }
        for (at, entry) in index
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.path != "/" && !path::parent(&entry.path).contains("/.wh."))
        {
            let folder = self.make_folder(path::parent(&entry.path), layer);
            let name = path::file_name(&entry.path);
            ensure!(
                self.implied_folders <= IMPLIED_FOLDER_LIMIT,
                "its paths imply more than the limit of {IMPLIED_FOLDER_LIMIT} folders that its layers do not list"
            );
            if name.starts_with(".wh.") {
                continue;
            }
            let own = Some((layer as u32, at as u32));
            match (&entry.kind, self.slots[folder].children.get(name).copied()) {
                (EntryKind::Folder(_), Some(old)) if self.is_folder(old) => self.slots[old].entry = own,
                // It shares the content as of now, whatever happens to the target's name later.
                (EntryKind::Hardlink(target), _) => {
                    let linked = self.link_target(target).and_then(|slot| self.slots[slot].entry);
                    self.add(folder, name, layer, linked.or(own));
                }
                _ => _ = self.add(folder, name, layer, own),
            }
        }
        Ok(())
    }

    fn add(&mut self, folder: usize, name: &str, layer: usize, entry: Option<(u32, u32)>) -> usize {
        let slot = self.slots.len();
        self.implied_folders += usize::from(entry.is_none());
        self.slots.push(Slot { layer, entry, children: BTreeMap::new() });
        self.slots[folder].children.insert(name.into(), slot);
        slot
    }

    /// Each layer is unpacked alone, so only its own symlinks are followed.
    fn make_folder(&mut self, folder: &str, layer: usize) -> usize {
        let mut folder = folder.to_owned();
        let mut links = 0;
        'restart: loop {
            let mut slot = ROOT;
            let mut end = 0;
            for name in folder.split('/').skip(1).filter(|name| !name.is_empty()) {
                end += 1 + name.len();
                let child = self.slots[slot].children.get(name).copied();
                if let Some(child) = child
                    && let Some(EntryKind::Symlink(target)) = self.entry(child).map(|entry| &entry.kind)
                {
                    if self.slots[child].layer == layer && links < LINK_LIMIT {
                        links += 1;
                        folder = through(&folder, end, target);
                        continue 'restart;
                    }
                    self.hidden_symlinks.push(folder[..end].to_owned());
                }
                slot =
                    child.filter(|&child| self.is_folder(child)).unwrap_or_else(|| self.add(slot, name, layer, None));
            }
            return slot;
        }
    }

    fn link_target(&self, target: &str) -> Option<usize> {
        let mut target = target.to_owned();
        for _ in 0..LINK_LIMIT {
            if let Some(slot) = self.lookup(&target) {
                return Some(slot).filter(|&slot| !self.is_folder(slot));
            }
            target = target.match_indices('/').skip(1).find_map(|(end, _)| {
                match &self.entry(self.lookup(&target[..end])?)?.kind {
                    EntryKind::Symlink(link) => Some(through(&target, end, link)),
                    _ => None,
                }
            })?;
        }
        None
    }

    fn lookup(&self, path: &str) -> Option<usize> {
        path.split('/')
            .filter(|name| !name.is_empty())
            .try_fold(ROOT, |slot, name| self.slots[slot].children.get(name).copied())
    }

    fn entry(&self, slot: usize) -> Option<&Entry> {
        self.slots[slot].entry.map(|(layer, at)| &self.layers[layer as usize].entries[at as usize])
    }

    fn is_folder(&self, slot: usize) -> bool {
        self.entry(slot).is_none_or(|entry| matches!(entry.kind, EntryKind::Folder(_)))
    }

    /// The layer and the entry that hold its bytes.
    pub(super) fn file(&self, file: &str) -> Result<(usize, &Entry), Unread> {
        let slot = self.lookup(file).and_then(|slot| Some((self.slots[slot].entry?.0 as usize, self.entry(slot)?)));
        slot.ok_or_else(|| Unread(format!("{file} is no file")))
    }

    fn miss(&self, layer: usize, file: &str, note: impl FnOnce(&mut Wanted)) -> Unread {
        note(self.misses.lock().unwrap_or_else(PoisonError::into_inner).entry(layer).or_default());
        Unread(format!("{file} was not read"))
    }
}

/// `path` with its first `end` bytes, a symlink, replaced by the link's target.
fn through(path: &str, end: usize, target: &str) -> String {
    let base = if target.starts_with('/') { "" } else { path::parent(&path[..end]) };
    path::clean(&format!("{base}/{target}{}", &path[end..]))
}

fn sparse(file: &str) -> Unread {
    Unread(format!("{file} is stored as a sparse file"))
}

impl Tree for Merged {
    fn stat(&self, path: &str) -> Option<Stat> {
        let slot = self.lookup(path)?;
        let Some((entry, (layer, at))) = self.entry(slot).zip(self.slots[slot].entry) else {
            return Some(Stat { kind: Kind::Folder, owner: Ownership::root(0o755), size: 0, inode: 0 });
        };
        let (kind, size) = match &entry.kind {
            EntryKind::Folder(_) => (Kind::Folder, 0),
            EntryKind::File { size, .. } => (Kind::File, *size),
            EntryKind::Symlink(target) => (Kind::Symlink(target.clone()), 0),
            EntryKind::Hardlink(target) => {
                (Kind::Unknown(format!("{path} is a hard link to {target}, which is not in the image")), 0)
            }
            EntryKind::Special => (Kind::Special, 0),
        };
        Some(Stat { kind, owner: entry.owner, size, inode: (u64::from(layer) + 1) << 32 | u64::from(at) })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, Unread> {
        Ok(self
            .lookup(folder)
            .iter()
            .flat_map(|&slot| self.slots[slot].children.keys())
            .map(|name| name.to_string())
            .collect())
    }

    fn find(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let mut found = Vec::new();
        let mut folders: Vec<_> = self.lookup(folder).map(|slot| (folder.to_owned(), slot)).into_iter().collect();
        while let Some((folder, slot)) = folders.pop() {
            for (name, &child) in &self.slots[slot].children {
                if wanted(name) {
                    found.push(path::join(&folder, name));
                }
                if !self.slots[child].children.is_empty() {
                    folders.push((path::join(&folder, name), child));
                }
            }
        }
        found.sort();
        found
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>, Unread> {
        let (layer, entry) = self.file(file)?;
        let EntryKind::File { size: size @ 1.., content } = &entry.kind else { return Ok(Arc::default()) };
        match content.as_deref().map(|content| (&content.bytes, &content.summary)) {
            Some((Some(bytes), _)) => Ok(Arc::clone(bytes)),
            Some((_, Summary::Sparse)) => Err(sparse(file)),
            _ if *size > CONTENT_LIMIT => {
                Err(Unread(format!("{file} is over the limit of {} MiB", CONTENT_LIMIT >> 20)))
            }
            _ => Err(self.miss(layer, file, |wanted| wanted.contents.extend([entry.path.clone()]))),
        }
    }

    fn excerpt(&self, file: &str, kind: Excerpt) -> Result<Arc<str>, Unread> {
        let (_, entry) = self.file(file)?;
        // A hard link may have been stored under a name of another kind, and an older index has no excerpts.
        if let EntryKind::File { content: Some(content), .. } = &entry.kind
            && let Some(excerpt) = content.excerpt.as_ref().filter(|_| Excerpt::for_file(&entry.path) == Some(kind))
        {
            return Ok(Arc::clone(excerpt));
        }
        self.read(file).map(|bytes| kind.cut(&bytes).into())
    }

    fn binary(&self, file: &str, reading: Reading) -> Result<Binary, Unread> {
        let (layer, entry) = self.file(file)?;
        let EntryKind::File { content: Some(content), .. } = &entry.kind else { return Ok(Binary::NotElf) };
        let read_again = |ranges: &[Range<u64>]| {
            self.miss(layer, file, |wanted| drop(wanted.ranges.insert(entry.path.clone(), ranges.to_vec())))
        };
        match &content.summary {
            // A published index may know less than is asked for.
            Summary::Known(Binary::Elf(elf))
                if reading == Reading::Whole && (!elf.unsearched.is_empty() || elf.gpu_code.is_none()) =>
            {
                Err(read_again(&[]))
            }
            Summary::Known(binary) => Ok(binary.clone()),
            Summary::Sparse => Err(sparse(file)),
            Summary::Needs(ranges) => Err(read_again(ranges)),
        }
    }

    fn origin(&self, path: &str) -> Option<String> {
        let layer = self.layer(path)?;
        let step = self.steps.get(layer).and_then(Option::as_deref).map(|step| format!(": {}", shortened(step, 48)));
        Some(format!("layer {}{}", layer + 1, step.unwrap_or_default()))
    }

    fn layer(&self, path: &str) -> Option<usize> {
        Some(self.slots[self.lookup(path)?].layer)
    }

    fn folder_extras(&self, folder: &str) -> FolderExtras {
        match self.file(folder) {
            Ok((_, Entry { kind: EntryKind::Folder(extras), .. })) => extras.clone(),
            _ => FolderExtras::default(),
        }
    }
}
