//! Writing an archive, to a file or to `docker load`.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::layout::{INDEX, MARKER, with_entry};
use super::{followed, write_whole};
use crate::image::{Digest, Engine, Reference};
use crate::patch::rewrite::{NewImage, OutManifest};
use crate::registry::Settings;
use crate::source::{Call, engines};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Oci,
    /// As Docker 25 saves: a layout, and a `manifest.json` that older readers go by.
    Docker,
}

pub fn to_file(image: &NewImage, top: &OutManifest, path: &Path, form: Form, name: Option<&str>) -> Result<()> {
    write_whole(&followed(path)?, |file| write(image, top, file, form, name))
}

pub fn to_daemon(image: &NewImage, top: &OutManifest, engine: Engine, name: &str, settings: &Settings) -> Result<()> {
    let mut load = Call::start(engines(engine)?[0], "load", &[], Call::patience(settings))?;
    // The metadata comes last, so an engine that gets a cut stream loads nothing.
    let Err(error) = write(image, top, &mut load.child, Form::Docker, Some(name)) else { return Ok(load.finish()?) };
    match error.downcast_ref::<io::Error>() {
        Some(cause) if cause.kind() == io::ErrorKind::TimedOut => Err(load.broke(cause).into()),
        Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {
            Err(load.finish().map_or_else(Into::into, |()| error))
        }
        _ => Err(error),
    }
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
