//! Layers that are too large to build in memory.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::Layout;
use crate::support::image::OCI;
use crate::support::tools::tool;

const DATE: &str = "2026-01-01T00:00:00Z";

/// Prints the diff ID, the digest and the size.
const STORE: &str = r#"
    sha256sum < layer; pigz -nf layer; digest=$(sha256sum < layer.gz); echo "$digest"; wc -c < layer.gz
    mv layer.gz "layout/blobs/sha256/${digest%% *}"
"#;

pub struct Growing<'a> {
    layout: &'a Layout,
    manifest: Value,
    config: Value,
}

impl<'a> Growing<'a> {
    pub fn from(layout: &'a Layout, base: &Value) -> Self {
        let manifest = layout.read(base);
        Self { layout, config: layout.read(&manifest["config"]), manifest }
    }

    /// `script` runs in the folder above the layout, and leaves a tar file named `layer`.
    pub fn add_layer(&mut self, step: &str, script: &str, arguments: &[&str]) {
        let folder = self.layout.0.parent().unwrap().to_str().unwrap();
        let script = format!("cd \"$0\"; {{ {script}\n}} >&2; {STORE}");
        let printed = tool("bash", &[&["-ec", &script, folder], arguments].concat());
        let words: Vec<&str> = printed.lines().filter_map(|line| line.split_whitespace().next()).collect();
        let push = |list: &mut Value, item: Value| list.as_array_mut().unwrap().push(item);
        push(&mut self.config["rootfs"]["diff_ids"], format!("sha256:{}", words[0]).into());
        push(&mut self.config["history"], json!({ "created_by": step }));
        let (digest, size) = (format!("sha256:{}", words[1]), words[2].parse::<u64>().unwrap());
        let layer = json!({ "mediaType": format!("{OCI}layer.v1.tar+gzip"), "digest": digest, "size": size });
        push(&mut self.manifest["layers"], layer);
    }

    pub fn tag(mut self, name: &str) {
        // Podman's API crashes on an image without dates.
        self.config["created"] = DATE.into();
        self.config["history"].as_array_mut().unwrap().iter_mut().for_each(|step| step["created"] = DATE.into());
        let config = self.config.to_string();
        self.manifest["config"] = self.layout.blob(&format!("{OCI}config.v1+json"), config.as_bytes());
        self.layout.tag(name, self.layout.document(&self.manifest));
    }
}

/// Largest first.
pub fn blobs(layout: &Layout, tag: &str) -> Vec<PathBuf> {
    let manifest = layout.image(tag).0;
    let mut blobs: Vec<_> = manifest["layers"].as_array().unwrap().iter().map(|it| layout.path_of(it)).collect();
    blobs.sort_by_key(|blob| std::cmp::Reverse(blob.metadata().unwrap().len()));
    blobs
}
