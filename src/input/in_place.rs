//! An image whose layers lie unpacked in an engine's store. Only the files that a model asks for are read.

use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};

use super::listed::{Contents, Listed};
use super::merged::Merged;
use crate::base::explained::helped;
use crate::base::parallel;
use crate::elf::{Binary, Reading};
use crate::image::Image;
use crate::index::list_unpacked;
use crate::mount::{ImageView, Invocation, Invoked};
use crate::rootfs::{Files, Folder, Miss, Tree, Unread};
use crate::source::UnpackedLayer;

struct InPlace {
    /// One for each layer.
    folders: Vec<Arc<Folder>>,
    /// The first file that is not as its layer lists it.
    changed: OnceLock<String>,
}

pub fn examine<T>(
    image: &Image,
    layers: &[UnpackedLayer],
    invocation: &Invocation,
    work: &dyn Fn(&Invoked) -> Result<T>,
) -> Result<T> {
    let identities = || layers.iter().map(|it| it.folder.metadata().ok().map(|it| it.ino())).collect::<Vec<_>>();
    let before = identities();
    let list = |layer: &UnpackedLayer| {
        list_unpacked(layer)
            .map(Arc::new)
            .with_context(|| format!("cannot list the layer in {}", layer.folder.display()))
    };
    let indexes = parallel::map(layers, parallel::cores(), list).into_iter().collect::<Result<_>>()?;
    let names = Arc::new(Merged::new(indexes, &image.layers)?);
    let origin = names.as_origin(image, None);
    let folders = layers.iter().map(|layer| Arc::new(Folder::new(layer.folder.clone()))).collect();
    let store = Arc::new(InPlace { folders, changed: OnceLock::new() });
    let files = Files::new(Arc::new(Listed { names, contents: Arc::clone(&store) as _ }));
    let view = ImageView::new(files, image.config.clone(), origin)?;
    let result = work(&Invoked::new(view, Rc::new(invocation.clone()))?);
    let is_whole = before.iter().all(Option::is_some) && identities() == before;
    match store.changed.get().map(String::as_str).or((!is_whole).then_some("a layer")) {
        Some(what) => bail!(helped(
            format!("the store has changed or is damaged: {what} is gone, or is not as it was listed"),
            "try again, or pull the image again"
        )),
        None => result,
    }
}

impl InPlace {
    /// `read` is given the layer's folder and the file's real path there. A layer may write through its own symlinks.
    fn with_file<T>(
        &self,
        names: &Merged,
        file: &str,
        read: impl Fn(&Folder, &str) -> Result<T, Unread>,
    ) -> Result<T, Unread> {
        let (layer, entry) = names.file(file)?;
        let folder = &self.folders[layer];
        let size = names.stat(file).map(|it| it.size);
        let find = || match Files::new(Arc::clone(folder) as _).resolve_link(&entry.path) {
            Ok(found) if Some(found.node.size) == size => Ok(found.path),
            // A rootless store keeps other users' files from its own.
            Err(Miss::Unknown) => {
                Err(Unread(format!("{file} cannot be read in the store; run imglint under `podman unshare`")))
            }
            _ => Err(Unread(self.changed.get_or_init(|| file.to_owned()).clone())),
        };
        read(folder, &find()?).or_else(|unread| find().and(Err(unread)))
    }
}

impl Contents for InPlace {
    fn read(&self, names: &Merged, file: &str) -> Result<Arc<[u8]>, Unread> {
        self.with_file(names, file, Folder::read)
    }

    fn binary(&self, names: &Merged, file: &str, reading: Reading) -> Result<Binary, Unread> {
        self.with_file(names, file, |folder, real| folder.binary(real, reading))
    }
}
