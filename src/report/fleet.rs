//! What a scan adds to a report: which images run on which GPU, load which NCCL, and fall back to TCP.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::assess::Runs;

pub type Images = BTreeSet<String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fleet {
    /// The same for all shards of one scan: a hash of what was asked for, the rules and imglint's version.
    pub scan: String,
    /// Its number and the number of shards, when it is only a part.
    pub shard: Option<(u32, u32)>,
    /// Signatures, charts and other artifacts.
    pub skipped: Images,
    pub images: usize,
    /// By version. `none` is for images with no stack.
    pub nccl: BTreeMap<String, Images>,
    /// On the fabric that each was judged for.
    pub tcp_fallback: Images,
    pub fails: Images,
    pub unknown: Images,
    /// By GPU, then by how the images that have GPU code run on it.
    #[serde(default)]
    pub gpus: IndexMap<String, BTreeMap<Runs, Images>>,
}
