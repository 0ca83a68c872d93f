//! Writing an archive, to a file or to `docker load`.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::layout::{INDEX, MARKER, with_entry};
use super::write_whole;
use crate::base::text::{printable, shortened};
use crate::image::{Digest, Reference};
use crate::patch::rewrite::{NewImage, OutManifest};
use crate::source::engines;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Oci,
    /// As Docker 25 saves: a layout, and a `manifest.json` that older readers go by.
    Docker,
}

pub fn to_file(image: &NewImage, top: &OutManifest, path: &Path, form: Form, name: Option<&str>) -> Result<()> {
    write_whole(path, |file| write(image, top, file, form, name))
}

pub fn to_daemon(image: &NewImage, top: &OutManifest, name: &str) -> Result<()> {
    let (engine, mut messages) = (engines()?[0], tempfile::tempfile()?);
    let mut child = Command::new(engine)
        .arg("load")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(messages.try_clone()?)
        .spawn()?;
    // The metadata comes last, so an engine that gets a cut stream loads nothing.
    let written = write(image, top, child.stdin.take().context("no pipe")?, Form::Docker, Some(name));
    let status = child.wait()?;
    messages.rewind()?;
    let said = printable(&shortened(io::read_to_string(messages).unwrap_or_default().trim(), 300));
    let pipe_broke = written
        .as_ref()
        .err()
        .and_then(|error| error.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    ensure!(status.success() || written.is_err() && !pipe_broke, "`{engine} load` failed: {said}");
    written
}

fn write(image: &NewImage, top: &OutManifest, out: impl Write, form: Form, name: Option<&str>) -> Result<()> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(1 << 20, out));
    let mut append = |member: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        archive.append_data(&mut header, member, content)
    };
    for out in &image.blobs {
        append(&out.blob.digest.layout_path(), out.blob.size, &mut image.open(out)?)
            .with_context(|| format!("cannot copy {}", out.blob.digest))?;
    }
    let name = match (form, name) {
        (Form::Docker, Some(name)) => Some(name.parse::<Reference>()?.to_string()),
        _ => name.map(str::to_owned),
    };
    let mut documents: Vec<(String, Vec<u8>)> =
        image.manifests.iter().map(|manifest| (manifest.digest.layout_path(), manifest.bytes.clone())).collect();
    documents.extend([
        (MARKER.0.to_owned(), MARKER.1.to_vec()),
        (INDEX.to_owned(), serde_json::to_vec(&with_entry(None, top, name.as_deref()))?),
    ]);
    if form == Form::Docker {
        let manifest: Value = serde_json::from_slice(&top.bytes)?;
        let member = |descriptor: &Value| {
            descriptor["digest"].as_str().and_then(|digest| Some(digest.parse::<Digest>().ok()?.layout_path()))
        };
        let layers: Vec<_> = manifest["layers"].as_array().into_iter().flatten().map(member).collect();
        let saved =
            json!([{ "Config": member(&manifest["config"]), "RepoTags": Vec::from_iter(name), "Layers": layers }]);
        documents.push(("manifest.json".to_owned(), serde_json::to_vec(&saved)?));
    }
    for (member, bytes) in documents {
        append(&member, bytes.len() as u64, &mut bytes.as_slice())?;
    }
    Ok(archive.into_inner()?.flush()?)
}
