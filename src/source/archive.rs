//! A tar archive of an image: a file that can be read in any order, or a stream that cannot.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};

use super::engine::Failed;
use super::{BlobReader, Passing, Store};
use crate::base::compression::{Compression, decompress};
use crate::base::explained::helped;
use crate::base::{path, text};
use crate::image::{Blob, DOCUMENT_LIMIT, Digest};

const MEMBER_LIMIT: usize = 100_000;
const KEPT_DOCUMENTS_LIMIT: usize = 64 << 20;
const DAMAGED: &str = "not an image archive, or one that is cut short or damaged";

/// Opens the uncompressed tar at an offset.
pub type Reopen = Box<dyn Fn(u64) -> Result<BlobReader> + Send + Sync>;

#[derive(Clone)]
enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// Old archives store a repeated layer as a link to its first copy.
    Link(String),
}

pub struct Archive {
    members: HashMap<String, Member>,
    /// A stream's JSON files, kept as they passed.
    documents: HashMap<String, Vec<u8>>,
    reopen: Reopen,
    is_stream: bool,
}

impl Archive {
    pub fn open(path: &Path, passing: Passing) -> Result<Self> {
        let open = {
            let path = path.to_owned();
            move || File::open(&path).with_context(|| format!("cannot open {}", path.display()))
        };
        if !path.is_file() {
            let pipe = Mutex::new(Some(open()?));
            let once = move || {
                pipe.lock()
                    .ok()
                    .and_then(|mut pipe| pipe.take())
                    .ok_or_else(|| helped("a pipe cannot be read twice", "save the archive to a file"))
            };
            return Self::stream(move || Ok(Box::new(once()?)), passing);
        }
        if Compression::sniff(open()?)?.0 != Compression::None {
            return Self::stream(move || Ok(Box::new(open()?)), passing);
        }
        let mut members = HashMap::new();
        for entry in tar::Archive::new(open()?).entries_with_seek()? {
            note(&entry.map_err(damaged)?, &mut members)?;
        }
        let length = path.metadata()?.len();
        ensure!(
            members.values().all(
                |member| !matches!(member, Member::File { offset, size } if offset.saturating_add(*size) > length)
            ),
            helped("the archive is cut short", "save or copy it again")
        );
        Ok(Self { members, documents: HashMap::new(), reopen: seeking(open), is_stream: false })
    }

    /// The metadata may come last, so every other member is offered as a possible layer on the way.
    pub fn stream(start: impl Fn() -> Result<BlobReader> + Send + Sync + 'static, passing: Passing) -> Result<Self> {
        let reopen: Reopen = Box::new(move |offset| {
            let mut reader = decompress(BufReader::with_capacity(1 << 17, start()?))?;
            io::copy(&mut reader.by_ref().take(offset), &mut io::sink())?;
            Ok(reader)
        });
        let mut members = HashMap::new();
        let mut documents = HashMap::new();
        let mut kept = 0;
        let mut archive = tar::Archive::new(reopen(0)?);
        for entry in archive.entries()? {
            let entry = entry.map_err(damaged)?;
            let (Some(name), size) = (note(&entry, &mut members)?, entry.size()) else { continue };
            let mut content = BufReader::new(entry);
            if size <= DOCUMENT_LIMIT
                && content
                    .fill_buf()
                    .map_err(damaged)?
                    .trim_ascii_start()
                    .first()
                    .is_some_and(|first| b"{[".contains(first))
            {
                let mut bytes = Vec::new();
                kept += content.read_to_end(&mut bytes).map_err(damaged)?;
                ensure!(
                    kept <= KEPT_DOCUMENTS_LIMIT,
                    "its JSON files are over the limit of {} MiB",
                    KEPT_DOCUMENTS_LIMIT >> 20
                );
                documents.insert(name, bytes);
            } else if size == 0 || size > 64 || digest_in_name(&name).is_some() {
                offer(&mut content, digest_in_name(&name).map(|digest| Blob::new(digest, size)), passing)?;
            }
        }
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
        Ok(Self { members, documents, reopen, is_stream: true })
    }

    fn find(&self, name: &str) -> Option<(u64, u64)> {
        let mut chain = std::iter::successors(self.members.get(name), |member| match member {
            Member::Link(target) => self.members.get(target),
            Member::File { .. } => None,
        });
        match chain.by_ref().take(8).last()? {
            Member::File { offset, size } => Some((*offset, *size)),
            Member::Link(_) => None,
        }
    }
}

/// A tar entry cannot leave its thread, so its bytes go to the indexer through a pipe.
fn offer(content: &mut impl Read, claimed: Option<Blob>, passing: Passing) -> Result<()> {
    let (mut reader, mut writer) = io::pipe()?;
    std::thread::scope(|scope| {
        scope.spawn(move || passing(claimed.as_ref(), &mut reader));
        let copied = io::copy(&mut BufReader::with_capacity(1 << 16, content), &mut writer);
        drop(writer);
        match copied {
            // The indexer had no use for the rest.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(damaged(error)),
            _ => Ok(()),
        }
    })
}

fn damaged(error: io::Error) -> anyhow::Error {
    match error.downcast::<Failed>() {
        Ok(failed) => failed.into(),
        Err(error) => helped(
            format!("{DAMAGED} ({})", text::printable(&text::shortened(&error.to_string(), 60))),
            "save or copy it again",
        ),
    }
}

fn seeking(open: impl Fn() -> Result<File> + Send + Sync + 'static) -> Reopen {
    Box::new(move |offset| {
        let mut file = open()?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    })
}

/// Records a member, and returns its name if it is a file.
fn note(entry: &tar::Entry<impl Read>, members: &mut HashMap<String, Member>) -> Result<Option<String>> {
    ensure!(
        members.len() < MEMBER_LIMIT,
        helped(
            format!("not an image archive: it has more than {MEMBER_LIMIT} members"),
            "make one with `docker save`, not `docker export`"
        )
    );
    let name = path::clean(&text::from_name(&entry.path_bytes()));
    let target = text::from_name(&entry.link_name_bytes().unwrap_or_default());
    let member = match entry.header().entry_type() {
        tar::EntryType::Regular => Member::File { offset: entry.raw_file_position(), size: entry.size() },
        tar::EntryType::Symlink => Member::Link(path::clean(&path::join(path::parent(&name), &target))[1..].to_owned()),
        tar::EntryType::Link => Member::Link(path::clean(&target)[1..].to_owned()),
        _ => return Ok(None),
    };
    let file = matches!(member, Member::File { .. }).then(|| name[1..].to_owned());
    members.insert(name[1..].to_owned(), member);
    Ok(file)
}

/// `blobs/sha256/<hex>`
pub fn digest_in_name(member: &str) -> Option<Digest> {
    member.strip_prefix("blobs/")?.replacen('/', ":", 1).parse().ok()
}

impl Store for Archive {
    fn open(&self, blob: &Blob) -> Result<BlobReader> {
        if let Some(bytes) = self.documents.get(&blob.member) {
            return Ok(Box::new(Cursor::new(bytes.clone())));
        }
        let Some((offset, size)) = self.find(&blob.member) else {
            bail!(helped(format!("the archive lacks {}", blob.member), "save the image again"))
        };
        Ok(Box::new((self.reopen)(offset)?.take(size)))
    }

    fn member_size(&self, member: &str) -> Option<u64> {
        self.find(member).map(|(_, size)| size)
    }

    fn spooled(&self) -> Result<Option<Arc<dyn Store>>> {
        if !self.is_stream {
            return Ok(None);
        }
        let mut copy = tempfile::NamedTempFile::new()?;
        io::copy(&mut (self.reopen)(0)?, &mut copy).context("cannot make a temporary copy of the archive")?;
        let reopen = seeking(move || Ok(copy.reopen()?));
        Ok(Some(Arc::new(Self { members: self.members.clone(), documents: HashMap::new(), reopen, is_stream: false })))
    }
}
