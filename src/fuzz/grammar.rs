//! Makes start-up scripts from `testdata/shell/grammar.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

use fastrand::Rng;

const DEPTH_LIMIT: usize = 7;
const CALLS: [&str; 2] = [" f «word", " g «word"];
const OF_BASH: &str = "bash: ";

static GRAMMAR: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let lists = include_str!("../../testdata/shell/grammar.txt").split("\n\n[").skip(1);
    lists.map(|list| list.split_once("]\n").map(|(name, lines)| (name, lines.lines().collect())).unwrap()).collect()
});

pub fn script(seed: u64, is_bash: bool) -> String {
    Maker { random: Rng::with_seed(seed), is_bash }.made_of("script", 0, false).replace('¶', "\n") + "\n"
}

struct Maker {
    random: Rng,
    is_bash: bool,
}

impl Maker {
    fn made_of(&mut self, name: &str, depth: usize, is_in_function: bool) -> String {
        let lines = &GRAMMAR[name];
        let line = loop {
            let line = lines[if depth > DEPTH_LIMIT { 0 } else { self.random.usize(..lines.len()) }];
            // People do write bash's words in scripts for sh.
            let fits = self.is_bash || !line.starts_with(OF_BASH) || self.random.u8(..20) == 0;
            let may_recur = is_in_function && CALLS.iter().any(|call| format!(" {line}").contains(call));
            if fits && !may_recur {
                break line.trim_start_matches(OF_BASH);
            }
        };
        let mut parts = line.split('«');
        let mut text = parts.next().unwrap().to_owned();
        for (inner, rest) in parts.map(|part| part.split_once('»').unwrap()) {
            text += &(self.made_of(inner, depth + 1, is_in_function || name == "function") + rest);
        }
        text
    }
}
