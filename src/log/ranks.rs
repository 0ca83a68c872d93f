//! The ranks of a log, and what they have in common.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};

use super::data::{Aspect, ClueKind, DATA};
use crate::base::pattern::Glob;
use crate::base::text::{counted, listed};

/// A place in a log's texts.
pub(super) type Text = u32;

#[derive(Default)]
pub struct Log {
    /// One for each process, in the order of their first lines.
    pub ranks: Vec<Rank>,
    pub(super) texts: IndexSet<String>,
    /// As NCCL counts them. A rack that NVLink joins is one.
    pub(super) node_count: Option<u32>,
}

#[derive(Default)]
pub struct Rank {
    /// `None` for lines that name no process.
    pub(super) node: Option<Text>,
    /// Its number, and the number of all.
    pub(super) place: Option<(u32, u32)>,
    /// A bit for each that it wrote a line for.
    pub(super) gpus: u64,
    pub(super) values: [Option<Text>; Aspect::ALL.len()],
    pub(super) variables: Vec<(Text, Text)>,
    pub(super) clues: Vec<(ClueKind, Text)>,
    /// `Some` if it has a channel over the network: whether one has GPUDirect.
    pub(super) crosses_directly: Option<bool>,
}

/// The ranks that have one value.
pub struct Group<'a> {
    pub value: &'a str,
    pub ranks: Vec<&'a Rank>,
}

impl Log {
    fn text(&self, text: Text) -> &str {
        &self.texts[text as usize]
    }

    pub fn value(&self, rank: &Rank, aspect: Aspect) -> Option<&str> {
        rank.values[aspect as usize].map(|text| self.text(text))
    }

    /// The largest first. A rank that does not say is in none, since launchers drop repeated lines.
    pub fn groups(&self, aspect: Aspect) -> Vec<Group<'_>> {
        grouped(self.ranks.iter().filter_map(|rank| Some((self.value(rank, aspect)?, rank))))
    }

    /// The same for each variable that NCCL says it has read.
    pub fn variables(&self) -> BTreeMap<&str, Vec<Group<'_>>> {
        let mut all = BTreeMap::<&str, Vec<_>>::new();
        for rank in &self.ranks {
            for (name, value) in &rank.variables {
                all.entry(self.text(*name)).or_default().push((self.text(*value), rank));
            }
        }
        all.into_iter().map(|(name, values)| (name, grouped(values))).collect()
    }

    /// The lines of these kinds that some of `ranks` wrote.
    pub fn clues<'a>(&'a self, ranks: impl IntoIterator<Item = &'a Rank>, kinds: &[ClueKind]) -> Vec<Group<'a>> {
        let of_rank = |rank: &'a Rank| {
            rank.clues.iter().filter(|(kind, _)| kinds.contains(kind)).map(move |(_, text)| (self.text(*text), rank))
        };
        grouped(ranks.into_iter().flat_map(of_rank))
    }

    pub fn uses_tcp(&self, rank: &Rank) -> bool {
        let network = self.value(rank, Aspect::Network);
        // A plugin may have chosen a provider, and then failed.
        let provider = self.value(rank, Aspect::Provider).filter(|_| network.is_none_or(|it| !it.starts_with("IB")));
        network.into_iter().chain(provider).any(|it| Glob::any(&DATA.tcp, it))
    }

    pub fn named(&self) -> impl Iterator<Item = &Rank> + Clone {
        self.ranks.iter().filter(|rank| rank.node.is_some())
    }

    pub fn nodes<'a>(&self, ranks: impl IntoIterator<Item = &'a Rank>) -> BTreeSet<&str> {
        ranks.into_iter().filter_map(|rank| Some(self.text(rank.node?))).collect()
    }

    pub fn numbers<'a>(ranks: impl IntoIterator<Item = &'a Rank>) -> BTreeSet<u32> {
        ranks.into_iter().filter_map(|rank| Some(rank.place?.0)).collect()
    }

    /// Whether the job's data leaves a node. `None` when the log ends before it shows that.
    pub fn crosses_nodes(&self) -> Option<bool> {
        let gpus: u32 = self.ranks.iter().map(|rank| rank.gpus.count_ones()).sum();
        let size = self.ranks.iter().filter_map(|rank| Some(rank.place?.1)).max();
        match self.node_count {
            _ if self.ranks.iter().any(|rank| rank.crosses_directly.is_some()) => Some(true),
            Some(count) => Some(count > 1),
            None if self.nodes(&self.ranks).len() > 1 => Some(true),
            None => size.map(|size| size > gpus),
        }
    }

    /// `ranks 8-15 on node-b`
    pub fn who(&self, ranks: &[&Rank]) -> String {
        let nodes = self.nodes(ranks.iter().copied());
        let count = ranks.iter().filter(|rank| rank.node.is_some()).count();
        let numbers = Vec::from_iter(Self::numbers(ranks.iter().copied()));
        let run = |run: &[u32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run.iter().map(u32::to_string).collect(),
        };
        let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(run);
        match count {
            0 => "a rank that gives no name".to_owned(),
            2.. if count == self.named().count() => format!("all {count} ranks"),
            _ if numbers.len() < count => format!("{} on {}", counted(count, "rank"), listed(nodes, 4)),
            _ => format!("rank{} {} on {}", if count > 1 { "s" } else { "" }, listed(runs, 4), listed(nodes, 4)),
        }
    }

    /// The name of the target whose fabric the job most likely has.
    pub fn target(&self) -> &'static str {
        let aspects = [Aspect::Provider, Aspect::Network, Aspect::PluginRelease, Aspect::Plugin];
        let values: Vec<&str> = aspects.iter().flat_map(|it| self.groups(*it)).map(|group| group.value).collect();
        let nodes = Vec::from_iter(self.nodes(&self.ranks));
        let has = |globs: &[Glob], texts: &[&str]| texts.iter().any(|it| Glob::any(globs, it));
        let shown = DATA.target.iter().find(|it| has(&it.values, &values) || has(&it.nodes, &nodes));
        shown.or(DATA.target.last()).map_or("", |it| &it.name)
    }
}

fn grouped<'a>(values: impl IntoIterator<Item = (&'a str, &'a Rank)>) -> Vec<Group<'a>> {
    let mut groups = IndexMap::<&str, Vec<&Rank>>::new();
    values.into_iter().for_each(|(value, rank)| groups.entry(value).or_default().push(rank));
    let mut groups: Vec<Group> = groups.into_iter().map(|(value, ranks)| Group { value, ranks }).collect();
    // So that the order of the lines does not matter.
    groups.sort_by_key(|group| (std::cmp::Reverse(group.ranks.len()), group.value));
    groups
}
