//! Builds images, and writes them as layouts and archives.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::Lib;

pub const OCI: &str = "application/vnd.oci.image.";

#[derive(Clone)]
pub struct Member {
    pub path: String,
    pub kind: EntryType,
    /// The content, or a link's target.
    pub data: Vec<u8>,
    pub mode: u32,
    pub uid: u64,
}

#[derive(Clone)]
pub struct Image {
    pub config: Value,
    pub layers: Vec<(String, Vec<Member>)>,
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn tar_of(members: &[Member]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for member in members {
        let (mut header, path) = (tar::Header::new_gnu(), member.path.trim_start_matches('/'));
        let is_link = member.kind.is_symlink() || member.kind.is_hard_link();
        header.set_entry_type(member.kind);
        header.set_mode(member.mode);
        header.set_uid(member.uid);
        header.set_gid(member.uid);
        header.set_mtime(1_750_000_000);
        header.set_size(if is_link { 0 } else { member.data.len() as u64 });
        if is_link {
            builder.append_link(&mut header, path, str::from_utf8(&member.data).unwrap()).unwrap();
        } else {
            builder.append_data(&mut header, path, member.data.as_slice()).unwrap();
        }
    }
    builder.into_inner().unwrap()
}

impl Member {
    pub fn file(path: &str, data: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), kind: EntryType::Regular, data: data.into(), mode: 0o644, uid: 0 }
    }

    pub fn symlink(path: &str, target: &str) -> Self {
        Self { kind: EntryType::Symlink, mode: 0o777, ..Self::file(path, target) }
    }
}

impl Image {
    pub fn empty() -> Self {
        Self { config: json!({ "architecture": "amd64", "os": "linux", "config": { "Env": [] } }), layers: Vec::new() }
    }

    /// Starts a layer.
    pub fn step(mut self, text: &str) -> Self {
        self.layers.push((text.into(), Vec::new()));
        self
    }

    pub fn add(mut self, member: Member) -> Self {
        self.layers.last_mut().expect("a step comes first").1.push(member);
        self
    }

    pub fn file(self, path: &str, data: impl Into<Vec<u8>>) -> Self {
        self.add(Member::file(path, data))
    }

    pub fn program(self, path: &str, data: impl Into<Vec<u8>>) -> Self {
        self.add(Member { mode: 0o755, ..Member::file(path, data) })
    }

    pub fn lib(self, path: &str, lib: Lib) -> Self {
        self.file(path, lib.bytes())
    }

    pub fn link(self, path: &str, target: &str) -> Self {
        self.add(Member::symlink(path, target))
    }

    pub fn hardlink(self, path: &str, target: &str) -> Self {
        self.add(Member { kind: EntryType::Link, ..Member::file(path, target.trim_start_matches('/')) })
    }

    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.add(Member { kind: EntryType::Directory, mode, ..Member::file(path, "") })
    }

    /// In a layer of its own.
    pub fn remove(self, path: &str) -> Self {
        let (folder, name) = path.rsplit_once('/').unwrap();
        self.step(&format!("RUN rm -r {path}")).file(&format!("{folder}/.wh.{name}"), "")
    }

    /// Adds all that is below a folder of this machine, at the image's root.
    pub fn tree(mut self, root: &Path) -> Self {
        let mut pending = vec![root.to_owned()];
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, kind) = (entry.path(), entry.file_type().unwrap());
                let name = path.strip_prefix(root).unwrap().to_str().unwrap();
                self = if kind.is_dir() {
                    pending.push(path.clone());
                    self.folder(name, 0o755)
                } else if kind.is_symlink() {
                    self.link(name, fs::read_link(&path).unwrap().to_str().unwrap())
                } else {
                    self.program(name, fs::read(&path).unwrap())
                };
            }
        }
        self
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        let mut image = self.without_env(name);
        image.config["config"]["Env"].as_array_mut().unwrap().push(format!("{name}={value}").into());
        image
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.config["config"]["Env"]
            .as_array_mut()
            .unwrap()
            .retain(|entry| !entry.as_str().unwrap().starts_with(&format!("{name}=")));
        self
    }

    /// Puts folders in front of `LD_LIBRARY_PATH`.
    pub fn on_path(self, folders: &[&str]) -> Self {
        let old = self.variables().iter().find_map(|entry| entry.strip_prefix("LD_LIBRARY_PATH=")).map(str::to_owned);
        self.env("LD_LIBRARY_PATH", &folders.iter().copied().chain(old.as_deref()).collect::<Vec<_>>().join(":"))
    }

    /// Sets a field such as `User` or `Entrypoint`.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.config["config"][field] = value.into();
        self
    }

    pub fn architecture(mut self, name: &str) -> Self {
        self.config["architecture"] = name.into();
        self
    }

    pub fn tars(&self) -> Vec<Vec<u8>> {
        self.layers.iter().map(|(_, members)| tar_of(members)).collect()
    }

    pub fn variables(&self) -> Vec<&str> {
        self.config["config"]["Env"].as_array().unwrap().iter().map(|entry| entry.as_str().unwrap()).collect()
    }

    /// For an image with no opaque whiteouts. Returns the folder's path.
    pub fn unpack(&self, folder: &Path) -> String {
        fs::create_dir_all(folder).unwrap();
        for (_, members) in &self.layers {
            let (whiteouts, rest): (Vec<_>, Vec<_>) = members.iter().cloned().partition(|it| it.path.contains("/.wh."));
            for whiteout in whiteouts {
                let hidden = folder.join(whiteout.path.trim_start_matches('/').replace("/.wh.", "/"));
                fs::remove_file(&hidden).or_else(|_| fs::remove_dir_all(&hidden)).unwrap();
            }
            tar::Archive::new(&tar_of(&rest)[..]).unpack(folder).unwrap();
        }
        folder.display().to_string()
    }

    pub fn config_for(&self, tars: &[Vec<u8>]) -> Vec<u8> {
        let mut config = self.config.clone();
        config["rootfs"] =
            json!({ "type": "layers", "diff_ids": tars.iter().map(|tar| digest(tar)).collect::<Value>() });
        if config.get("history").is_none() {
            config["history"] = self.layers.iter().map(|(step, _)| json!({ "created_by": step })).collect();
        }
        config.to_string().into_bytes()
    }

    /// As Docker saved before version 25: the metadata last, and a repeated layer as a symlink.
    pub fn old_docker_archive(&self, name: &str, store: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        let tars = self.tars();
        let member = |at: usize| format!("{at:064}/layer.tar");
        let stored = |(at, tar): (usize, &Vec<u8>)| match tars
            .iter()
            .position(|earlier| earlier == tar)
            .filter(|&first| first < at)
        {
            Some(first) => Member::symlink(&member(at), &format!("../{}", member(first))),
            None => Member::file(&member(at), store(tar)),
        };
        let config = self.config_for(&tars);
        let config_name = format!("{}.json", &digest(&config)[7..]);
        let manifest = json!([{ "Config": config_name, "RepoTags": [name], "Layers": (0..tars.len()).map(member).collect::<Value>() }]);
        let metadata = [Member::file(&config_name, config), Member::file("manifest.json", manifest.to_string())];
        tar_of(&tars.iter().enumerate().map(stored).chain(metadata).collect::<Vec<_>>())
    }
}

/// An OCI layout in a folder.
#[derive(Clone)]
pub struct Layout(pub PathBuf);

impl Layout {
    pub fn create(folder: PathBuf) -> Self {
        fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
        fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#).unwrap();
        Self(folder)
    }

    pub fn path_of(&self, descriptor: &Value) -> PathBuf {
        self.0.join("blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"))
    }

    pub fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        let descriptor = json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() });
        fs::write(self.path_of(&descriptor), bytes).unwrap();
        descriptor
    }

    pub fn document(&self, document: &Value) -> Value {
        self.blob(document["mediaType"].as_str().unwrap(), document.to_string().as_bytes())
    }

    pub fn manifest(&self, image: &Image) -> Value {
        self.manifest_of_tars(image, &image.tars(), gzip)
    }

    pub fn manifest_of_tars(&self, image: &Image, tars: &[Vec<u8>], store: fn(&[u8]) -> Vec<u8>) -> Value {
        let layers: Value = tars.iter().map(|tar| self.blob(&format!("{OCI}layer.v1.tar+gzip"), &store(tar))).collect();
        let config = self.blob(&format!("{OCI}config.v1+json"), &image.config_for(tars));
        self.document(&json!({ "schemaVersion": 2, "mediaType": format!("{OCI}manifest.v1+json"), "config": config, "layers": layers }))
    }

    /// With an attestation of the first, as BuildKit adds.
    pub fn index(&self, images: &[&Image]) -> Value {
        let entry = |image: &&Image| {
            let mut entry = self.manifest(image);
            entry["platform"] = json!({ "os": "linux", "architecture": image.config["architecture"] });
            entry
        };
        let mut entries: Vec<Value> = images.iter().map(entry).collect();
        let mut attestation = self.manifest(&Image::empty().architecture("unknown"));
        attestation["platform"] = json!({ "os": "unknown", "architecture": "unknown" });
        attestation["annotations"] = json!({ "vnd.docker.reference.type": "attestation-manifest", "vnd.docker.reference.digest": entries[0]["digest"] });
        entries.push(attestation);
        self.document(&json!({ "schemaVersion": 2, "mediaType": format!("{OCI}index.v1+json"), "manifests": entries }))
    }

    /// Returns the image's name for the command line.
    pub fn tag(&self, tag: &str, mut descriptor: Value) -> String {
        descriptor["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
        let others = self.entries().into_iter().filter(|entry| entry["annotations"] != descriptor["annotations"]);
        let index = json!({ "schemaVersion": 2, "manifests": others.chain([descriptor.clone()]).collect::<Value>() });
        fs::write(self.0.join("index.json"), index.to_string()).unwrap();
        format!("oci:{}:{tag}", self.0.display())
    }

    pub fn entries(&self) -> Vec<Value> {
        let index = fs::read(self.0.join("index.json"))
            .map_or(json!({ "manifests": [] }), |bytes| serde_json::from_slice(&bytes).unwrap());
        index["manifests"].as_array().unwrap().clone()
    }

    pub fn entry(&self, tag: &str) -> Option<Value> {
        self.entries().into_iter().find(|entry| entry["annotations"]["org.opencontainers.image.ref.name"] == tag)
    }

    pub fn read(&self, descriptor: &Value) -> Value {
        serde_json::from_slice(&fs::read(self.path_of(descriptor)).unwrap()).unwrap()
    }

    /// The manifest and the config behind a tag.
    pub fn image(&self, tag: &str) -> (Value, Value) {
        let manifest = self.read(&self.entry(tag).unwrap());
        let config = self.read(&manifest["config"]);
        (manifest, config)
    }

    pub fn top_layer(&self, tag: &str) -> Vec<Member> {
        let layers = self.image(tag).0["layers"].clone();
        let file = fs::File::open(self.path_of(layers.as_array().unwrap().last().unwrap())).unwrap();
        let member = |entry: std::io::Result<tar::Entry<_>>| {
            let mut entry = entry.unwrap();
            let mut data = entry.link_name_bytes().unwrap_or_default().to_vec();
            std::io::copy(&mut entry, &mut data).unwrap();
            let header = entry.header();
            Member {
                path: entry.path().unwrap().display().to_string(),
                kind: header.entry_type(),
                data,
                mode: header.mode().unwrap(),
                uid: header.uid().unwrap(),
            }
        };
        tar::Archive::new(flate2::read::GzDecoder::new(file)).entries().unwrap().map(member).collect()
    }

    pub fn archive(&self, more: Vec<Member>) -> Vec<u8> {
        tar_of(&[Image::empty().step("").tree(&self.0).layers.remove(0).1, more].concat())
    }
}
