//! Folding a log's lines into what each rank got.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use memchr::memmem::Finder;
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::data::{Aspect, ClueKind, DATA, Meaning};
use super::lines::{Line, scan};
use super::ranks::{Log, Rank, Text};
use crate::base::compression::decompress;
use crate::base::explained::helped;
use crate::base::text::shortened;

const PROCESS_LIMIT: usize = 131_072;
const TEXT_LIMIT: usize = 200_000;
const TEXT_LENGTH: usize = 200;
/// For each process.
const CLUE_LIMIT: usize = 12;
const VARIABLE_LIMIT: usize = 100;
const WARNINGS_KEPT: usize = 1000;

static BY_NETWORK: LazyLock<Finder> = LazyLock::new(|| Finder::new(" via NET/"));
static BY_GPUDIRECT: LazyLock<Finder> = LazyLock::new(|| Finder::new("/GDRDMA"));
static PLACE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u) rank ([0-9]+) n[rR]anks ([0-9]+)(?: nNodes ([0-9]+))?").expect("valid"));

pub fn read(stored: impl BufRead + Send) -> Result<Log> {
    let mut reader = Reader::default();
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(decompress(stored)?);
    scan(text, |line| reader.add(&line))?;
    let help = "run the job with NCCL_DEBUG=INFO, and keep the output of every rank";
    ensure!(reader.has_lines, helped("it holds no line of NCCL's", help));
    Ok(reader.log)
}

#[derive(Default)]
struct Reader {
    log: Log,
    /// By a hash of `node:pid`, the place in the log's ranks.
    places: HashMap<u64, usize>,
    has_lines: bool,
    warnings: usize,
}

impl Reader {
    /// Most lines are told from their first bytes to be of no use.
    fn add(&mut self, line: &Line) -> io::Result<()> {
        self.has_lines = true;
        let starts =
            |start: &str| line.rest.first() == start.as_bytes().first() && line.rest.starts_with(start.as_bytes());
        if starts("Channel ") || starts("Ring ") {
            return self.add_channel(line);
        } else if starts("comm 0x") || starts("ncclComm") {
            return self.add_place(line);
        } else if starts("NCCL_") || starts("RCCL_") {
            return self.add_variable(line);
        } else if !line.is_warning && !DATA.line.iter().any(|meaning| starts(&meaning.start)) {
            return Ok(());
        }
        let message = line.message();
        let rank = self.rank_of(line, &message)?;
        let mut has_clue = false;
        for meaning in DATA.line.iter().filter(|it| starts(&it.start) && it.pattern.0.is_match(&message)) {
            self.add_value(rank, meaning, &message)?;
            if let Some(kind) = meaning.clue.filter(|_| !std::mem::replace(&mut has_clue, true)) {
                self.add_clue(rank, kind, &message)?;
            }
        }
        if line.is_warning && !has_clue && self.warnings < WARNINGS_KEPT {
            self.warnings += 1;
            self.add_clue(rank, ClueKind::Warning, &message)?;
        }
        Ok(())
    }

    fn add_value(&mut self, rank: usize, meaning: &Meaning, message: &str) -> io::Result<()> {
        let Some(aspect) = meaning.value else { return Ok(()) };
        let value = match (&meaning.otherwise, meaning.pattern.capture(message)) {
            (Some(_), _) if self.log.ranks[rank].values[aspect as usize].is_some() => return Ok(()),
            (Some(text), _) => text.clone(),
            (None, Some(last)) if meaning.counts_from_zero => {
                last.parse::<u32>().map_or(0, |it| it.saturating_add(1)).to_string()
            }
            (None, Some(number)) if aspect == Aspect::Driver => {
                number.parse::<u32>().map(|it| format!("{}.{}", it / 1000, it % 1000 / 10)).unwrap_or_default()
            }
            (None, Some(text)) => meaning.becomes.as_deref().unwrap_or(text).to_owned(),
            (None, None) => return Ok(()),
        };
        self.set(rank, aspect, &value)
    }

    fn set(&mut self, rank: usize, aspect: Aspect, value: &str) -> io::Result<()> {
        self.log.ranks[rank].values[aspect as usize] = Some(self.text(value)?);
        Ok(())
    }

    fn add_clue(&mut self, rank: usize, kind: ClueKind, message: &str) -> io::Result<()> {
        if self.log.ranks[rank].clues.len() < CLUE_LIMIT && self.log.texts.len() < TEXT_LIMIT / 2 {
            let clue = (kind, self.text(message)?);
            let clues = &mut self.log.ranks[rank].clues;
            clues.extend((!clues.contains(&clue)).then_some(clue));
        }
        Ok(())
    }

    /// `Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA`. Most of a large log is these.
    fn add_channel(&mut self, line: &Line) -> io::Result<()> {
        let whole = line.whole();
        let Some(at) = BY_NETWORK.find(whole) else { return Ok(()) };
        let route = &whole[at + BY_NETWORK.needle().len()..];
        let is_direct = BY_GPUDIRECT.find(route).is_some();
        let place = self.rank_of(line, "")?;
        let rank = &mut self.log.ranks[place];
        // One direct channel shows that it works. NCCL turns it off for single ones by their distance.
        if rank.crosses_directly >= Some(is_direct) {
            return Ok(());
        }
        rank.crosses_directly = Some(is_direct);
        if let Some(end) = memchr::memchr(b'/', route).filter(|_| rank.values[Aspect::Network as usize].is_none()) {
            self.set(place, Aspect::Network, &String::from_utf8_lossy(&route[..end]))?;
        }
        self.set(place, Aspect::Gpudirect, if is_direct { "on" } else { "off" })
    }

    /// A process has a rank in each of its communicators, and the largest is the job's.
    fn add_place(&mut self, line: &Line) -> io::Result<()> {
        let message = String::from_utf8_lossy(line.whole());
        let Some(found) = PLACE.captures(&message) else { return Ok(()) };
        let number = |group: usize| found.get(group)?.as_str().parse::<u32>().ok();
        let rank = self.rank_of(line, "")?;
        let place = &mut self.log.ranks[rank].place;
        *place = number(1).zip(number(2)).filter(|(_, size)| place.is_none_or(|(_, known)| *size > known)).or(*place);
        self.log.node_count = self.log.node_count.max(number(3));
        Ok(())
    }

    fn add_variable(&mut self, line: &Line) -> io::Result<()> {
        let message = line.message();
        let Some((name, value)) = message.split_once(" set by environment to ") else { return Ok(()) };
        let is_number = |text: &&str| text.parse::<i64>().is_ok();
        let setting = (self.text(name)?, self.text(value.strip_suffix('.').filter(is_number).unwrap_or(value))?);
        let rank = self.rank_of(line, "")?;
        let variables = &mut self.log.ranks[rank].variables;
        let is_new = variables.len() < VARIABLE_LIMIT && variables.iter().all(|(known, _)| *known != setting.0);
        variables.extend(is_new.then_some(setting));
        Ok(())
    }

    fn text(&mut self, text: &str) -> io::Result<Text> {
        let texts = &mut self.log.texts;
        let at = texts.get_index_of(text).unwrap_or_else(|| texts.insert_full(shortened(text, TEXT_LENGTH)).0);
        within(texts.len(), TEXT_LIMIT, "different names and values").map(|()| at as Text)
    }

    /// Lines that name no process count as one, apart from each version's banner.
    fn rank_of(&mut self, line: &Line, message: &str) -> io::Result<usize> {
        let writer = line.writer();
        let nameless = if message.contains("CCL version") { message.as_bytes() } else { b"" };
        let mut name = writer.as_ref().map_or(nameless, |it| it.process);
        let mut place = self.places.get(&xxh3_64(name)).copied();
        if place.is_none() && line.follows_another() {
            place = (1..name.len()).find_map(|cut| self.places.get(&xxh3_64(&name[cut..])).copied());
        }
        let place = match place {
            Some(place) => place,
            None => {
                within(self.log.ranks.len() + 1, PROCESS_LIMIT, "processes")?;
                self.places.insert(xxh3_64(name), self.log.ranks.len());
                name = &name[..writer.as_ref().map_or(0, |it| it.node_length)];
                let node = (!name.is_empty()).then(|| self.text(&String::from_utf8_lossy(name))).transpose()?;
                self.log.ranks.push(Rank { node, ..Rank::default() });
                self.log.ranks.len() - 1
            }
        };
        self.log.ranks[place].gpus |= writer.map_or(0, |it| 1 << (it.gpu % u64::BITS));
        Ok(place)
    }
}

fn within(count: usize, limit: usize, what: &str) -> io::Result<()> {
    if count <= limit { Ok(()) } else { Err(io::Error::other(format!("it has more than the limit of {limit} {what}"))) }
}
