//! The shell's patterns, with bash's `@(a|b)` forms. No crate has those, or text with unknown parts.

use std::collections::BTreeSet;

use super::text::is_mark;

const NESTING_LIMIT: usize = 3;

/// A character, and whether it was quoted.
pub type Written = (char, bool);

enum Node {
    Literal(char),
    AnyOne,
    Star,
    /// Unknown text of the pattern itself.
    Unknown,
    Class {
        is_negated: bool,
        members: Vec<Member>,
    },
    Group {
        sign: char,
        choices: Vec<Vec<Node>>,
    },
}

enum Member {
    Range(char, char),
    Named(String),
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub has_groups: bool,
    /// `[^a]` is `[!a]`, which it is not in dash.
    pub caret_negates: bool,
    pub ignores_case: bool,
}

pub struct Pattern {
    nodes: Vec<Node>,
    ignores_case: bool,
}

/// Places in a text.
type Places = BTreeSet<usize>;

impl Pattern {
    pub fn new(written: &[Written], style: Style) -> Self {
        Self { nodes: parse(written, style, 0), ignores_case: style.ignores_case }
    }

    pub fn of(text: &str) -> Self {
        Self::new(&text.chars().map(|c| (c, false)).collect::<Vec<_>>(), Style::default())
    }

    /// Its text, if it matches nothing else.
    pub fn literal(&self) -> Option<String> {
        self.nodes.iter().map(|node| if let Node::Literal(c) = node { Some(*c) } else { None }).collect()
    }

    pub fn starts_with_dot(&self) -> bool {
        matches!(self.nodes.first(), Some(Node::Literal('.')))
    }

    pub fn is_known(&self) -> bool {
        fn is_known(nodes: &[Node]) -> bool {
            nodes.iter().all(|node| match node {
                Node::Group { choices, .. } => choices.iter().all(|choice| is_known(choice)),
                node => !matches!(node, Node::Unknown),
            })
        }
        is_known(&self.nodes)
    }

    /// Roughly the steps that matching a text of this length takes.
    pub fn cost(&self, length: usize) -> usize {
        fn cost(nodes: &[Node], length: usize) -> usize {
            let of = |node: &Node| match node {
                Node::Group { sign, choices } => {
                    let inner = choices.iter().fold(1usize, |sum, choice| sum.saturating_add(cost(choice, length)));
                    inner.saturating_mul(if "@?".contains(*sign) { 1 } else { length + 1 })
                }
                Node::Star => length + 1,
                _ => 1 + length / 16,
            };
            nodes.iter().map(of).fold(0, usize::saturating_add)
        }
        cost(&self.nodes, length)
    }

    /// `None` when an unknown part of either decides.
    pub fn matches(&self, text: &str) -> Option<bool> {
        let text: Vec<char> = text.chars().collect();
        let has_groups = self.nodes.iter().any(|node| matches!(node, Node::Group { .. }));
        if self.is_known() && !text.iter().copied().any(is_mark) {
            return Some(self.ends(&text, 0).contains(&text.len()));
        } else if has_groups {
            return None;
        } else if self.is_known() && self.ends(&text, 0).contains(&text.len()) {
            // Only a star takes an unknown part, so it matches whatever that is.
            return Some(true);
        }
        let clash = |(node, character): (&Node, &char)| {
            (!matches!(node, Node::Star | Node::Unknown) && !is_mark(*character)).then(|| !self.takes(node, *character))
        };
        let at_start = self.nodes.iter().zip(&text).map_while(clash).any(|clashes| clashes);
        let at_end = self.nodes.iter().rev().zip(text.iter().rev()).map_while(clash).any(|clashes| clashes);
        (at_start || at_end).then_some(false)
    }

    /// Where the matches that begin at `start` end.
    pub fn ends(&self, text: &[char], start: usize) -> Places {
        self.advance(&self.nodes, text, Places::from([start]))
    }

    fn advance(&self, nodes: &[Node], text: &[char], mut places: Places) -> Places {
        for node in nodes {
            let Some(&first) = places.first() else { break };
            places = match node {
                Node::Star => (first..=text.len()).collect(),
                Node::Group { sign, choices } => self.through_group(*sign, choices, text, places),
                _ => {
                    let fits = |at: &usize| text.get(*at).is_some_and(|c| self.takes(node, *c));
                    places.into_iter().filter(fits).map(|at| at + 1).collect()
                }
            };
        }
        places
    }

    fn through_group(&self, sign: char, choices: &[Vec<Node>], text: &[char], places: Places) -> Places {
        let once = |from: &Places| -> Places {
            choices.iter().flat_map(|choice| self.advance(choice, text, from.clone())).collect()
        };
        if sign == '!' {
            let others = |start: usize| {
                let matched = once(&Places::from([start]));
                (start..=text.len()).filter(move |end| !matched.contains(end))
            };
            return places.into_iter().flat_map(others).collect();
        }
        let mut reached = once(&places);
        let mut fresh = reached.clone();
        while "*+".contains(sign) && !fresh.is_empty() {
            fresh = &once(&fresh) - &reached;
            reached.extend(&fresh);
        }
        if "?*".contains(sign) { &reached | &places } else { reached }
    }

    fn takes(&self, node: &Node, character: char) -> bool {
        let is = |test: &dyn Fn(char) -> bool| {
            test(character)
                || self.ignores_case && (test(character.to_ascii_lowercase()) || test(character.to_ascii_uppercase()))
        };
        match node {
            _ if is_mark(character) => false,
            Node::Literal(own) => is(&|it| it == *own),
            Node::Class { is_negated, members } => {
                let has = |member: &Member| match member {
                    Member::Range(first, last) => is(&|it| (*first..=*last).contains(&it)),
                    Member::Named(class) => is_in_class(class, character),
                };
                members.iter().any(has) != *is_negated
            }
            _ => matches!(node, Node::AnyOne),
        }
    }
}

pub fn is_in_class(class: &str, c: char) -> bool {
    match class {
        "alpha" => c.is_ascii_alphabetic(),
        "digit" => c.is_ascii_digit(),
        "alnum" => c.is_ascii_alphanumeric(),
        "upper" => c.is_ascii_uppercase(),
        "lower" => c.is_ascii_lowercase(),
        "space" => " \t\n\r\x0b\x0c".contains(c),
        "blank" => " \t".contains(c),
        "punct" => c.is_ascii_punctuation(),
        "xdigit" => c.is_ascii_hexdigit(),
        "cntrl" => c.is_ascii_control(),
        "graph" => c.is_ascii_graphic(),
        "print" => c.is_ascii_graphic() || c == ' ',
        _ => false,
    }
}

fn parse(mut rest: &[Written], style: Style, depth: usize) -> Vec<Node> {
    let mut nodes = Vec::new();
    while let Some((&(character, is_quoted), after)) = rest.split_first() {
        let opens_group = style.has_groups && "?*+@!".contains(character) && after.first() == Some(&('(', false));
        let (node, length) = match character {
            _ if is_mark(character) => (Node::Unknown, 0),
            _ if is_quoted => (Node::Literal(character), 0),
            _ if opens_group => group(character, after, style, depth),
            '*' => (Node::Star, 0),
            '?' => (Node::AnyOne, 0),
            '[' => class(after, style).unwrap_or((Node::Literal('['), 0)),
            '\\' if after.first().is_some_and(|(next, _)| !is_mark(*next)) => (Node::Literal(after[0].0), 1),
            _ => (Node::Literal(character), 0),
        };
        nodes.push(node);
        rest = &after[length..];
    }
    nodes
}

/// `written` starts at its parenthesis. Also returns how much of that it takes.
fn group(sign: char, written: &[Written], style: Style, depth: usize) -> (Node, usize) {
    let mut choices = Vec::new();
    let mut open = 0;
    let mut start = 1;
    for (at, character) in written.iter().enumerate().filter(|_| depth < NESTING_LIMIT) {
        open += i32::from(*character == ('(', false)) - i32::from(*character == (')', false));
        if open == 0 || open == 1 && *character == ('|', false) {
            choices.push(parse(&written[start..at], style, depth + 1));
            start = at + 1;
        }
        if open == 0 {
            return (Node::Group { sign, choices }, start);
        }
    }
    (Node::Unknown, written.len())
}

/// `written` starts after its bracket.
fn class(written: &[Written], style: Style) -> Option<(Node, usize)> {
    const LONGEST: usize = 256;
    let is_negated =
        written.first() == Some(&('!', false)) || style.caret_negates && written.first() == Some(&('^', false));
    let mut members = Vec::new();
    let mut at = usize::from(is_negated);
    loop {
        match written.get(at..)? {
            [(']', false), ..] if !members.is_empty() => return Some((Node::Class { is_negated, members }, at + 1)),
            [(first, _), ..] if is_mark(*first) || at > LONGEST => return Some((Node::Unknown, written.len())),
            [('[', false), (':', false), rest @ ..] => {
                let name: String = rest.iter().map(|(c, _)| *c).take_while(char::is_ascii_alphabetic).take(8).collect();
                at += name.len() + 4;
                members.push(Member::Named(name));
            }
            [(first, _), ('-', false), (last, is_quoted), ..] if *last != ']' || *is_quoted => {
                members.push(Member::Range(*first, *last));
                at += 3;
            }
            [('\\', false), (only, _), ..] => {
                members.push(Member::Range(*only, *only));
                at += 2;
            }
            [(only, _), ..] => {
                members.push(Member::Range(*only, *only));
                at += 1;
            }
            [] => return None,
        }
    }
}
