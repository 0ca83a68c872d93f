//! `imglint cache [prune|clear]`

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use super::options::CacheOptions;
use super::{Exit, print};
use crate::base::text::{byte_size, counted, printable};
use crate::index::CachedLayer;

const DAY: Duration = Duration::from_secs(86_400);
/// A younger partial file may belong to a run that is still going.
const PARTIAL_AGE: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct CacheCommand {
    #[arg(value_enum, default_value_t)]
    action: Action,
    /// For prune: drop indexes that were not used for this many days
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    older_than: u32,
    /// For prune: then drop the least recently used until the cache is this small
    #[arg(long, value_name = "MEGABYTES")]
    max_size: Option<u32>,
    #[command(flatten)]
    cache: CacheOptions,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Action {
    /// Say where it is and how big
    #[default]
    Show,
    /// Drop old indexes, and those of other imglint versions
    Prune,
    /// Drop all
    Clear,
}

impl CacheCommand {
    pub fn run(self) -> Result<Exit> {
        let cache = self.cache.open();
        let mut size = 0;
        let (dropped, kept): (Vec<CachedLayer>, Vec<CachedLayer>) = cache.list()?.into_iter().partition(|layer| {
            let age = layer.last_used.elapsed().unwrap_or_default();
            size += if layer.usable { layer.size } else { 0 };
            match self.action {
                Action::Show => false,
                _ if layer.partial => age > PARTIAL_AGE,
                Action::Clear => true,
                Action::Prune => {
                    !layer.usable
                        || age >= DAY * self.older_than
                        || self.max_size.is_some_and(|most| size > u64::from(most) * 1_000_000)
                }
            }
        });
        for layer in &dropped {
            // Another prune may have been quicker.
            std::fs::remove_file(&layer.file)
                .or_else(|error| if layer.file.exists() { Err(error) } else { Ok(()) })
                .with_context(|| format!("cannot remove {}", layer.file.display()))?;
        }
        let describe = |layers: &[&CachedLayer]| {
            format!("{}, {}", counted(layers.len(), "layer"), byte_size(layers.iter().map(|layer| layer.size).sum()))
        };
        let (usable, stale): (Vec<_>, Vec<_>) = kept.iter().partition(|layer| layer.usable);
        let mut text = format!("{}\n{}\n", printable(&cache.folder().display().to_string()), describe(&usable));
        if self.action != Action::Show {
            text += &format!("dropped {}\n", describe(&dropped.iter().collect::<Vec<_>>()));
        } else if !stale.is_empty() {
            text += &format!(
                "of other versions or interrupted runs: {}; `imglint cache prune` drops them\n",
                describe(&stale)
            );
        }
        print(&text).map(|()| Exit::Clean)
    }
}
