//! Libraries that `--with` supplies: a wheel, a `.deb` or a bare file.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::assess::Assessment;
use crate::base::compression::decompress;
use crate::base::path;
use crate::base::text::{from_name, listed};
use crate::elf::{Binary, Elf, Reading, summarise_at};
use crate::inventory::Component;
use crate::nccl::{NcclLibrary, PluginKind};
use crate::rootfs::{Change, FileBody, Ownership};
use crate::target::{Machine, PLATFORMS, Pin};

/// Of all libraries in one file. They are held in memory.
const SIZE_LIMIT: u64 = 2 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Library,
    Wheel,
    Deb,
}

#[derive(Clone)]
pub struct Supplied {
    pub file: PathBuf,
    pub form: Form,
    /// Where it is unpacked in the image. A package keeps its own layout below that.
    pub folder: String,
    pub changes: Vec<(String, Change)>,
    pub machine: u16,
    /// Its NCCL, or else its net plugin.
    main: (&'static Component, Arc<Elf>),
}

impl Supplied {
    pub fn read(file: &Path) -> Result<Self> {
        Self::unpack(file).with_context(|| format!("--with {}", file.display()))
    }

    fn unpack(file: &Path) -> Result<Self> {
        let mut start = Vec::new();
        File::open(file)?.take(8).read_to_end(&mut start)?;
        let mut members = Vec::<(String, Change)>::new();
        let mut left = SIZE_LIMIT;
        let mut library = |reader: &mut dyn Read| -> Result<Change> {
            let mut bytes = Vec::new();
            left = left
                .checked_sub(reader.take(left + 1).read_to_end(&mut bytes)? as u64)
                .context("its libraries are over the limit of 2 GiB")?;
            let read_at = |offset, buffer: &mut [u8]| (&bytes[offset as usize..]).read_exact(buffer);
            let binary = summarise_at(&read_at, bytes.len() as u64, Reading::Whole)?;
            Ok(Change::File { body: FileBody { bytes: bytes.into(), binary }, owner: Ownership::root(0o644) })
        };
        let is_library = |name: &str| path::file_name(name).starts_with("lib") && path::file_name(name).contains(".so");
        let form = match &start[..] {
            [0x7f, b'E', b'L', b'F', ..] => {
                let change = library(&mut File::open(file)?)?;
                let name = elf_of(&change)
                    .and_then(|elf| elf.soname.clone())
                    .filter(|soname| !soname.contains('/') && is_library(soname));
                members.push((
                    format!(
                        "/{}",
                        name.unwrap_or_else(|| file.file_name().unwrap_or_default().to_string_lossy().into_owned())
                    ),
                    change,
                ));
                Form::Library
            }
            [b'P', b'K', ..] => {
                let mut wheel = zip::ZipArchive::new(File::open(file)?).context("it is a damaged wheel")?;
                for at in 0..wheel.len() {
                    let mut member = wheel.by_index(at).context("it is a damaged wheel")?;
                    let name = path::clean(&from_name(member.name_raw()));
                    if member.is_file() && is_library(&name) {
                        members.push((name, library(&mut member)?));
                    }
                }
                Form::Wheel
            }
            b"!<arch>\n" => {
                let mut deb = ar::Archive::new(File::open(file)?);
                while let Some(part) = deb.next_entry().transpose().context("it is a damaged .deb")? {
                    if !part.header().identifier().starts_with(b"data.tar") {
                        continue;
                    }
                    for member in tar::Archive::new(decompress(BufReader::new(part))?).entries()? {
                        let mut member = member.context("it is a damaged .deb")?;
                        let name = path::clean(&from_name(&member.path_bytes()));
                        match (member.header().entry_type(), member.link_name_bytes().map(|target| from_name(&target)))
                        {
                            _ if !is_library(&name) => {}
                            (tar::EntryType::Symlink, Some(target)) => members.push((name, Change::Symlink(target))),
                            (tar::EntryType::Regular, _) => members.push((name, library(&mut member)?)),
                            _ => {}
                        }
                    }
                }
                Form::Deb
            }
            _ => bail!("it is no wheel, .deb or shared library"),
        };
        let recognised = members.iter().filter_map(|(name, change)| {
            elf_of(change).and_then(|elf| Some((Component::of(name, elf)?, Arc::clone(elf))))
        });
        let mut useful = recognised.filter(|(component, elf)| {
            component.collectives.is_some() && component.version_in(elf).is_some()
                || !PluginKind::Net.offered_by(elf).is_empty()
        });
        let main = useful.next().context("it holds no whole NCCL, and no net plugin that imglint knows")?;
        let version = main.0.version_in(&main.1).map(|version| format!("-{version}")).unwrap_or_default();
        let folder = format!("/opt/imglint/{}{version}", main.0.name);
        let changes = members.into_iter().map(|(name, change)| (format!("{folder}{name}"), change)).collect();
        Ok(Self { file: file.to_owned(), form, folder, changes, machine: main.1.machine, main })
    }

    pub fn check_architecture(&self, machines: &[&Machine]) -> Result<()> {
        let own = PLATFORMS
            .machine
            .iter()
            .find(|machine| machine.elf_machine == self.machine)
            .map_or("another architecture", |machine| &machine.architecture);
        let wanted = listed(machines.iter().map(|machine| &machine.architecture), 4);
        ensure!(
            machines.iter().any(|machine| machine.elf_machine == self.machine),
            "--with {}: it is built for {own}, and the image is {wanted}",
            self.file.display()
        );
        Ok(())
    }

    /// Refuses a file that cannot do in this image what it was supplied for.
    pub fn check_against(&self, assessment: &Assessment, pins: &[Pin]) -> Result<()> {
        self.fault(assessment, pins).map_or(Ok(()), |fault| bail!("--with {}: {fault}", self.file.display()))
    }

    fn fault(&self, assessment: &Assessment, pins: &[Pin]) -> Option<String> {
        let (component, elf) = &self.main;
        let version = component.version_in(elf);
        let title = component.title();
        if let Some((pin, version)) = pins
            .iter()
            .filter_map(|pin| Some((pin, version.as_ref()?)))
            .find(|(pin, version)| pin.component == component.name && !pin.range.contains(version))
        {
            return Some(format!("it holds {title} {version}, which breaks the pin {pin}"));
        }
        assessment.reported().nccl_stacks().find_map(|nccl| {
            let library = nccl.library.as_ref()?;
            if component.collectives.is_none() {
                let accepted = library.accepts(PluginKind::Net);
                return (!PluginKind::Net.offered_by(elf).iter().any(|abi| accepted.contains(abi)))
                    .then(|| format!("it has no ABI version that {} accepts", library.installed));
            }
            let cuda = NcclLibrary::cuda(elf)
                .zip(nccl.framework_cuda().or_else(|| NcclLibrary::cuda(&library.installed.elf)))
                .filter(|(own, wanted)| own.major() != wanted.major());
            let users = nccl.objects().filter(|object| object.path != library.installed.path);
            let lacking =
                users.flat_map(|object| object.elf.imports.iter().map(move |import| (object, &import.name))).find(
                    |(_, name)| name.starts_with("nccl") && library.installed.elf.exports(name) && !elf.exports(name),
                );
            let cuda = cuda.map(|(own, wanted)| {
                format!(
                    "it is built for CUDA {}, and the stack {} for CUDA {}",
                    own.major(),
                    nccl.stack.name,
                    wanted.major()
                )
            });
            cuda.or(lacking.map(|(object, name)| format!("it lacks the symbol {name}, which {} needs", object.path)))
        })
    }
}

fn elf_of(change: &Change) -> Option<&Arc<Elf>> {
    match change {
        Change::File { body: FileBody { binary: Binary::Elf(elf), .. }, .. } => Some(elf),
        _ => None,
    }
}
