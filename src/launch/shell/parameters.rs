//! Parameter expansion.

use super::escapes::single_quoted;
use super::expand::Piece;
use super::pattern::Pattern;
use super::state::Status;
use super::step::{Step, VALUE_LIMIT};
use super::syntax::{Index, Operation, Parameter, Word, is_name};
use super::text::{SPREAD, flat, is_empty, is_known, is_spread, unknown};
use super::variables::Value;

/// What a parameter holds.
enum Held {
    Unset,
    One(String),
    /// With `joined`, double quotes make one field of them.
    Many {
        items: Vec<String>,
        joined: bool,
    },
    /// It may also be unset.
    Anything,
}

impl Held {
    fn of(text: Option<impl Into<String>>) -> Self {
        text.map_or(Self::Unset, |text| Self::One(text.into()))
    }

    fn number(number: usize) -> Self {
        Self::One(number.to_string())
    }

    fn map(self, mut change: impl FnMut(&str) -> Option<String>) -> Self {
        match self {
            Self::One(text) => Self::One(change(&text).unwrap_or_else(unknown)),
            Self::Many { items, joined } => {
                let changed =
                    |item: &String| if is_spread(item) { SPREAD.into() } else { change(item).unwrap_or_else(unknown) };
                Self::Many { items: items.iter().map(changed).collect(), joined }
            }
            other => other,
        }
    }

    /// Whether it counts as set.
    fn is_set(&self, has_colon: bool) -> Option<bool> {
        match self {
            Self::Unset => Some(false),
            Self::One(text) => {
                if has_colon {
                    is_empty(text).map(|is| !is)
                } else {
                    Some(true)
                }
            }
            Self::Many { items, .. } if has_colon => is_empty(&items.join(" ")).map(|is| !is),
            Self::Many { items, .. } => {
                (items.is_empty() || !items.iter().all(|it| is_spread(it))).then_some(!items.is_empty())
            }
            Self::Anything => None,
        }
    }
}

impl Step<'_, '_> {
    pub fn parameter(&mut self, parameter: &Parameter, in_quotes: bool) -> Vec<Piece> {
        let mut held = self.held(&parameter.name, parameter.index.as_ref());
        if parameter.is_indirect && self.resolved(&parameter.name) != parameter.name {
            held = Held::One(self.resolved(&parameter.name));
        } else if parameter.is_indirect {
            held = match held {
                Held::One(name) if is_name(&name) || name.parse::<usize>().is_ok() => self.held(&name, None),
                Held::Unset => self.failed(Self::abandon),
                _ => Held::Many { items: vec![SPREAD.into()], joined: false },
            };
        }
        if let Operation::Default { sign, has_colon, word } = &parameter.operation {
            let is_set = *sign == '?' && held.is_set(*has_colon).is_none() || self.decide(held.is_set(*has_colon));
            held = match (sign, is_set) {
                ('+', false) if matches!(held, Held::Many { .. }) => Held::Many { items: Vec::new(), joined: true },
                ('+', false) => Held::Unset,
                ('-', false) | ('+', true) => return self.alternative(word, in_quotes),
                ('=', false) => {
                    let text = self.text(word);
                    if self.set(&parameter.name, &text) { Held::One(text) } else { self.failed(Self::abandon) }
                }
                ('?', false) => self.failed(Self::die),
                _ => held,
            };
        } else if self.state.has_option("nounset")
            && (matches!(held, Held::Unset) || self.counts_unset_array(parameter))
            && !matches!(parameter.operation, Operation::Names)
        {
            held = self.failed(Self::die);
        }
        let changed = self.operate(held, parameter);
        self.pieces_of(changed, in_quotes)
    }

    fn counts_unset_array(&mut self, parameter: &Parameter) -> bool {
        matches!((&parameter.operation, &parameter.index), (Operation::Length, Some(_)))
            && self.value(&parameter.name) == Value::Unset
    }

    fn failed(&mut self, how: fn(&mut Self) -> Status) -> Held {
        how(self);
        Held::Unset
    }

    fn alternative(&mut self, word: &Word, in_quotes: bool) -> Vec<Piece> {
        let word = if in_quotes { word.clone() } else { self.with_tildes(word, false) };
        let splittable = |piece| if let Piece::Bare(text) = piece { Piece::Splittable(text) } else { piece };
        let pieces = self.pieces(&word, in_quotes).into_iter().map(splittable);
        pieces.chain((in_quotes && word.is_empty()).then(|| Piece::Quoted(String::new()))).collect()
    }

    fn pieces_of(&mut self, held: Held, in_quotes: bool) -> Vec<Piece> {
        let text = match held {
            Held::Unset => String::new(),
            Held::One(text) => text,
            Held::Anything => unknown(),
            Held::Many { items, joined } => {
                let separator: String = self.separators().chars().take(1).collect();
                if !joined || !in_quotes && separator.is_empty() {
                    let pieces = items.into_iter().flat_map(|item| [Piece::Break, Piece::expanded(item, in_quotes)]);
                    return pieces.skip(1).collect();
                }
                flat(&items.join(&separator))
            }
        };
        vec![Piece::expanded(text, in_quotes)]
    }

    fn held(&mut self, name: &str, index: Option<&Index>) -> Held {
        let process = &self.state.process;
        let is_spread_within = |count: usize| process.arguments.iter().take(count).any(|word| is_spread(word));
        match (name, name.parse::<usize>()) {
            (_, Ok(0)) => Held::One(process.name.clone()),
            // The user's command keeps its mark, since running it is what starts the job.
            (_, Ok(number)) if is_spread_within(number - 1) => Held::Anything,
            (_, Ok(number)) => Held::of(process.arguments.get(number - 1).map(|word| flat(word))),
            ("@" | "*", _) => Held::Many { items: process.arguments.clone(), joined: name == "*" },
            ("#", _) if !is_spread_within(usize::MAX) => Held::number(process.arguments.len()),
            ("?", _) if let Status::Code(code) = self.state.status => Held::number(code.into()),
            ("-", _) => Held::One(self.state.option_letters()),
            ("#" | "?" | "$" | "!", _) => Held::One(unknown()),
            _ => self.held_in_variable(name, index),
        }
    }

    fn held_in_variable(&mut self, name: &str, index: Option<&Index>) -> Held {
        let value = self.value(name);
        match (index, value) {
            (Some(Index::All { joined }), value) => {
                let items = match value {
                    Value::Array(items) => items.into_values().collect(),
                    Value::Text(text) => vec![text],
                    Value::Map(items) if items.len() < 2 => items.into_values().collect(),
                    // Its order is that of bash's hash table.
                    Value::Map(items) => vec![unknown(); items.len()],
                    Value::Unset => Vec::new(),
                    Value::Anything => vec![SPREAD.into()],
                };
                Held::Many { items, joined: *joined }
            }
            (_, Value::Anything) => Held::Anything,
            (None, value) => Held::of(value.scalar().map(flat)),
            (Some(Index::One(key)), Value::Map(items)) => match self.text(key) {
                key if is_known(&key) => Held::of(items.get(&key)),
                _ => Held::Anything,
            },
            (Some(Index::One(index)), value) => match (self.calculated(index), value) {
                (None, _) => Held::Anything,
                (Some(index), Value::Array(items))
                    if items.iter().any(|(at, it)| is_spread(it) && (index < 0 || *at <= index)) =>
                {
                    Held::Anything
                }
                (Some(index), Value::Array(items)) => {
                    let end = items.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
                    if index < -end {
                        self.report_error();
                    }
                    Held::of(items.get(&if index < 0 { end + index } else { index }))
                }
                (Some(..0), _) => {
                    self.report_error();
                    Held::Unset
                }
                (Some(index), value) => Held::of(value.scalar().filter(|_| index == 0)),
            },
        }
    }

    fn operate(&mut self, held: Held, parameter: &Parameter) -> Held {
        match &parameter.operation {
            Operation::Value | Operation::Default { .. } => held,
            Operation::Length => match held {
                Held::Unset => Held::number(0),
                Held::One(text) if text.is_ascii() => Held::number(text.len()),
                Held::Many { items, .. } if self.state.is_bash() && !items.iter().any(|item| is_spread(item)) => {
                    Held::number(items.len())
                }
                _ => Held::One(unknown()),
            },
            Operation::Keys => {
                let items = match self.value(&parameter.name) {
                    // Whether bash joins them by a blank or by IFS depends on its release and on the command.
                    _ if !self.separators().starts_with(' ') => vec![SPREAD.into()],
                    Value::Array(items) if !items.values().any(|item| is_spread(item)) => {
                        items.keys().map(i64::to_string).collect()
                    }
                    Value::Map(items) if items.len() < 2 => items.into_keys().collect(),
                    Value::Text(_) => vec!["0".into()],
                    Value::Unset => Vec::new(),
                    _ => vec![SPREAD.into()],
                };
                Held::Many { items, joined: matches!(parameter.index, Some(Index::All { joined: true })) }
            }
            Operation::Names => Held::Many { items: self.names_starting(&parameter.name, false), joined: false },
            Operation::Trim { from_end, longest, pattern } => {
                let pattern = self.pattern(pattern);
                held.map(|text| Some(trimmed(&self.searchable(text, &pattern)?, &pattern, *from_end, *longest)))
            }
            Operation::Replace { anchor, pattern, with } => {
                let pattern = self.pattern(pattern);
                let with = self.written(with);
                // From bash 5.2 on, `&` stands for the match.
                let with = (!with.contains(&('&', false))).then(|| with.iter().map(|(c, _)| c).collect::<String>());
                let held = if matches!(held, Held::Unset) && anchor.is_some_and(|it| it != '/') {
                    Held::Anything
                } else {
                    held
                };
                held.map(|text| Some(replaced(&self.searchable(text, &pattern)?, &pattern, *anchor, with.as_ref()?)))
            }
            Operation::Slice { offset, length } => self.slice(held, parameter, offset, length.as_ref()),
            Operation::Case { upper, all } => held.map(|text| {
                let (start, rest) = text.split_at_checked(if *all { text.len() } else { text.len().min(1) })?;
                Some(if *upper { start.to_ascii_uppercase() } else { start.to_ascii_lowercase() } + rest)
            }),
            Operation::Quote => held.map(|text| Some(single_quoted(text))),
            Operation::Malformed => self.failed(Self::abandon),
            Operation::Unfollowed => held.map(|_| None),
        }
    }

    /// The names of the variables that are set.
    pub fn names_starting(&mut self, prefix: &str, only_exported: bool) -> Vec<String> {
        let names: Vec<String> =
            self.state.variables.names().filter(|it| it.starts_with(prefix)).map(str::to_owned).collect();
        let mut found = Vec::new();
        for name in names {
            let variable = self.variable(&name);
            match variable.seen() {
                Value::Anything => return vec![SPREAD.into()],
                Value::Unset => {}
                _ => found.extend((variable.is_exported || !only_exported).then_some(name)),
            }
        }
        if self.state.variables.is_open() { vec![SPREAD.into()] } else { found }
    }

    fn pattern(&mut self, word: &Word) -> Pattern {
        Pattern::new(&self.written(word), self.state.pattern_style())
    }

    /// The text's characters, if the pattern can be tried at each of them.
    fn searchable(&mut self, text: &str, pattern: &Pattern) -> Option<Vec<char>> {
        let cost =
            pattern.cost(text.len()).saturating_mul(if pattern.literal().is_some() { 1 } else { text.len() }) / 256;
        (is_known(text) && pattern.is_known() && self.shell.affords(cost)).then(|| text.chars().collect())
    }

    fn slice(&mut self, held: Held, parameter: &Parameter, offset: &Word, length: Option<&Word>) -> Held {
        let offset = self.calculated(offset);
        let length = length.map_or(Some(None), |length| self.calculated(length).map(Some));
        let range = |size: usize| {
            let size = size as i64;
            let offset = offset?;
            let start = Some(if offset < 0 { size + offset } else { offset })
                .filter(|start| *start >= 0)
                .unwrap_or(size)
                .min(size);
            let end =
                length?.map_or(size, |length| if length < 0 { size + length } else { start.saturating_add(length) });
            (end >= start).then_some(start as usize..end.min(size) as usize)
        };
        match held {
            Held::Many { mut items, joined } => {
                if parameter.index.is_none() {
                    items.insert(0, self.state.process.name.clone());
                }
                let is_dense = !matches!(self.value(&parameter.name), Value::Array(it) if it.keys().copied().ne(0..it.len() as i64));
                // What stands before the first spread word is in its place for sure.
                let known = items.iter().position(|item| is_spread(item));
                let is_sure = |range: &std::ops::Range<usize>| {
                    known.is_none_or(|known| {
                        offset >= Some(0) && (range.end <= known || length == Some(None) && range.start <= known)
                    })
                };
                let taken =
                    range(items.len()).filter(|range| is_dense && is_sure(range)).map(|range| items[range].to_vec());
                Held::Many { items: taken.unwrap_or_else(|| vec![SPREAD.into()]), joined }
            }
            held => held.map(|text| Some(text.get(range(text.len()).filter(|_| text.is_ascii())?)?.to_owned())),
        }
    }
}

fn trimmed(text: &[char], pattern: &Pattern, from_end: bool, longest: bool) -> String {
    let kept = if from_end {
        let mut starts = (0..=text.len()).filter(|start| pattern.ends(text, *start).contains(&text.len()));
        &text[..if longest { starts.next() } else { starts.next_back() }.unwrap_or(text.len())]
    } else {
        let ends = pattern.ends(text, 0);
        &text[if longest { ends.last() } else { ends.first() }.copied().unwrap_or(0)..]
    };
    kept.iter().collect()
}

fn replaced(text: &[char], pattern: &Pattern, anchor: Option<char>, with: &str) -> String {
    let is_anchored = matches!(anchor, Some('#' | '%'));
    let mut result = String::new();
    let mut start = 0;
    while start <= text.len() && result.len() <= VALUE_LIMIT {
        let end = pattern.ends(text, start).last().copied();
        let fits = |end: &usize| match anchor {
            Some('#') => start == 0,
            Some('%') => *end == text.len(),
            _ => *end > start || text.is_empty() && pattern.literal().is_none(),
        };
        match end.filter(fits) {
            Some(end) => {
                result += with;
                if is_anchored || anchor.is_none() || end == text.len() {
                    return result + &text[end..].iter().collect::<String>();
                }
                start = end;
            }
            None => {
                result.extend(text.get(start));
                start += 1;
            }
        }
    }
    if start > text.len() { result } else { unknown() }
}
