//! Word expansion: parameters, command substitution, field splitting and globs.

use brush_parser::word::{
    Parameter, ParameterExpr, ParameterTestType, SpecialParameter, TildeExpr, WordPiece, WordPieceWithSource,
};

use super::state::{State, VALUE_LIMIT};
use super::{DEPTH_LIMIT, Shell, parse};
use crate::base::path;
use crate::base::text::UNKNOWN;

const FIELD_LIMIT: usize = 1000;

enum Part {
    Quoted(String),
    /// Written bare: it may be a pattern.
    Bare(String),
    /// The result of an unquoted expansion: it may be a pattern, and is split into fields.
    Splittable(String),
    /// Between the items of `"$@"` or an array.
    Break,
}

/// One field, as text and as a pattern whose quoted parts match only themselves.
#[derive(Default)]
struct Field {
    text: String,
    pattern: String,
    is_pattern: bool,
}

impl Field {
    fn push(&mut self, text: &str, quoted: bool) {
        self.text.push_str(text);
        self.is_pattern |= !quoted && text.contains(['*', '?', '[', '(']);
        self.pattern.extend(
            text.chars().flat_map(|c| (quoted && "*?[]()|\\".contains(c)).then_some('\\').into_iter().chain([c])),
        );
    }
}

fn unknown() -> Vec<String> {
    vec![UNKNOWN.into()]
}

impl Shell<'_> {
    /// As in an assignment: no splitting and no globs.
    pub(super) fn text(&mut self, state: &mut State, word: &str) -> String {
        self.whole(state, word).text
    }

    /// As in a command's arguments.
    pub(super) fn fields(&mut self, state: &mut State, word: &str) -> Vec<String> {
        let separators = state.get("IFS").unwrap_or(" \t\n").to_owned();
        let (mut fields, mut current) = (Vec::new(), None::<Field>);
        for part in self.parts(state, word, false) {
            match part {
                Part::Quoted(text) => current.get_or_insert_default().push(&text, true),
                Part::Bare(text) => current.get_or_insert_default().push(&text, false),
                Part::Break => fields.extend(current.take()),
                Part::Splittable(text) => {
                    for (at, piece) in text.split(|c| separators.contains(c)).enumerate() {
                        fields.extend(current.take_if(|_| at > 0));
                        if !piece.is_empty() {
                            current.get_or_insert_default().push(piece, false);
                        }
                    }
                }
            }
        }
        fields
            .into_iter()
            .chain(current)
            .take(FIELD_LIMIT)
            .flat_map(|field| self.glob(state, field))
            .take(FIELD_LIMIT)
            .collect()
    }

    /// Whether `subject` matches the pattern that `word` expands to.
    pub(super) fn matches(&mut self, state: &mut State, subject: &str, word: &str) -> Option<bool> {
        let field = self.whole(state, word);
        if field.pattern != "*" && (subject.contains(UNKNOWN) || field.text.contains(UNKNOWN)) {
            return None;
        }
        if field.is_pattern {
            Some(parse::pattern(&field.pattern)?.is_match(subject))
        } else {
            Some(field.text == subject)
        }
    }

    fn whole(&mut self, state: &mut State, word: &str) -> Field {
        let mut field = Field::default();
        for part in self.parts(state, word, false) {
            match part {
                Part::Quoted(text) => field.push(&text, true),
                Part::Bare(text) | Part::Splittable(text) => field.push(&text, false),
                Part::Break => field.push(" ", true),
            }
        }
        field
    }

    fn glob(&self, state: &State, field: Field) -> Vec<String> {
        if !field.is_pattern || field.text.contains(UNKNOWN) || field.text == "[" {
            return vec![field.text];
        } else if self.site.is_host_path(&state.absolute(&field.text)) {
            return unknown();
        }
        let files = self.site.files();
        let mut paths = vec![if field.text.starts_with('/') { String::new() } else { state.absolute(".") }];
        for part in field.pattern.split('/').filter(|part| !part.is_empty()) {
            let Some(pattern) = parse::pattern(part) else { return unknown() };
            let matching = |folder: &String| {
                let names = files
                    .list(&format!("{folder}/"))
                    .into_iter()
                    .chain([".", ".."].map(String::from).into_iter().filter(|dots| dots == part));
                names
                    .filter(|name| pattern.is_match(name) && (part.starts_with('.') || !name.starts_with('.')))
                    .map(|name| path::join(folder, &name))
                    .collect::<Vec<_>>()
            };
            paths = paths.iter().flat_map(matching).take(FIELD_LIMIT).collect();
        }
        if paths.is_empty() { vec![field.text] } else { paths }
    }

    fn parts(&mut self, state: &mut State, word: &str, quoted: bool) -> Vec<Part> {
        let mut parts = Vec::new();
        self.depth += 1;
        match parse::word(word).filter(|_| self.depth <= 2 * DEPTH_LIMIT) {
            Some(pieces) => self.pieces(state, &pieces, quoted, &mut parts),
            None => parts.push(Part::Quoted(UNKNOWN.into())),
        }
        self.depth -= 1;
        parts
    }

    fn pieces(&mut self, state: &mut State, pieces: &[WordPieceWithSource], quoted: bool, parts: &mut Vec<Part>) {
        let mut size = 0;
        for piece in pieces {
            let items = match &piece.piece {
                WordPiece::Text(text) if !quoted => {
                    parts.push(Part::Bare(text.clone()));
                    continue;
                }
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    parts.extend(inner.is_empty().then(|| Part::Quoted(String::new())));
                    self.pieces(state, inner, true, parts);
                    continue;
                }
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) | WordPiece::AnsiCQuotedText(text) => {
                    parts.push(Part::Quoted(text.clone()));
                    continue;
                }
                WordPiece::EscapeSequence(text) => {
                    parts.push(Part::Quoted(text.strip_prefix('\\').unwrap_or(text).to_owned()));
                    continue;
                }
                WordPiece::TildeExpansion(TildeExpr::Home) => vec![state.get("HOME").unwrap_or("/").to_owned()],
                WordPiece::ParameterExpansion(expression) => self.expansion(state, expression),
                WordPiece::CommandSubstitution(text) | WordPiece::BackquotedCommandSubstitution(text) => {
                    vec![
                        self.in_subshell(state, |shell, inner| shell.run_text(inner, text, false))
                            .1
                            .trim_end_matches('\n')
                            .to_owned(),
                    ]
                }
                WordPiece::TildeExpansion(_) | WordPiece::ArithmeticExpression(_) => unknown(),
            };
            size += items.iter().map(|item| item.len() + 1).sum::<usize>();
            for (at, item) in if size > VALUE_LIMIT { unknown() } else { items }.into_iter().enumerate() {
                parts.extend((at > 0).then_some(Part::Break));
                parts.push(if quoted { Part::Quoted(item) } else { Part::Splittable(item) });
            }
        }
    }

    fn expansion(&mut self, state: &mut State, expression: &ParameterExpr) -> Vec<String> {
        use ParameterExpr::*;
        match expression {
            Parameter { parameter, indirect: false }
            | IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                self.value(state, parameter).unwrap_or_else(|| vec![String::new()])
            }
            UseDefaultValues { parameter, indirect: false, test_type, default_value: word }
            | AssignDefaultValues { parameter, indirect: false, test_type, default_value: word }
            | UseAlternativeValue { parameter, indirect: false, test_type, alternative_value: word } => {
                let value = self
                    .value(state, parameter)
                    .filter(|items| matches!(test_type, ParameterTestType::Unset) || !items.concat().is_empty());
                let word = word.as_deref().unwrap_or_default();
                match (value, expression) {
                    (Some(items), _) if items == unknown() => items,
                    (None, UseAlternativeValue { .. }) => vec![String::new()],
                    (Some(_), UseAlternativeValue { .. }) | (None, UseDefaultValues { .. }) => {
                        vec![self.text(state, word)]
                    }
                    (Some(items), _) => items,
                    (None, _) => {
                        let items = vec![self.text(state, word)];
                        if let brush_parser::word::Parameter::Named(name) = parameter {
                            state.set(name, items.clone(), self.place());
                        }
                        items
                    }
                }
            }
            RemoveSmallestSuffixPattern { parameter, indirect: false, pattern }
            | RemoveLargestSuffixPattern { parameter, indirect: false, pattern }
            | RemoveSmallestPrefixPattern { parameter, indirect: false, pattern }
            | RemoveLargestPrefixPattern { parameter, indirect: false, pattern } => {
                let (value, pattern) = (
                    self.value(state, parameter).unwrap_or_default().concat(),
                    self.whole(state, pattern.as_deref().unwrap_or_default()),
                );
                let known = value.len() <= 4096 && !value.contains(UNKNOWN) && !pattern.text.contains(UNKNOWN);
                let Some(pattern) = parse::pattern(&pattern.pattern).filter(|_| known) else { return unknown() };
                let mut cuts = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
                let kept = match expression {
                    RemoveSmallestSuffixPattern { .. } => {
                        cuts.rfind(|(_, end)| pattern.is_match(end)).map(|(start, _)| start)
                    }
                    RemoveLargestSuffixPattern { .. } => {
                        cuts.find(|(_, end)| pattern.is_match(end)).map(|(start, _)| start)
                    }
                    RemoveSmallestPrefixPattern { .. } => {
                        cuts.find(|(start, _)| pattern.is_match(start)).map(|(_, end)| end)
                    }
                    _ => cuts.rfind(|(start, _)| pattern.is_match(start)).map(|(_, end)| end),
                };
                vec![kept.unwrap_or(&value).to_owned()]
            }
            _ => unknown(),
        }
    }

    /// `None` when it is not set.
    fn value(&self, state: &State, parameter: &Parameter) -> Option<Vec<String>> {
        let items = |name: &str| {
            if name == "BASH_SOURCE" {
                Some(vec![self.file.clone()])
            } else {
                state.variables.get(name).map(|variable| variable.items.clone())
            }
        };
        let one = |text: &str| Some(vec![text.to_owned()]);
        match parameter {
            Parameter::Named(name)
                if ["HOSTNAME", "RANDOM", "PPID"].contains(&name.as_str()) || name.starts_with("SLURM_") =>
            {
                items(name).or(Some(unknown()))
            }
            Parameter::Named(name) if name == "UID" || name == "EUID" => one(&self.site.files().user.uid.to_string()),
            Parameter::Named(name) => one(items(name)?.first()?),
            Parameter::NamedWithIndex { name, index } => {
                index.parse::<usize>().map_or(Some(unknown()), |index| one(items(name)?.get(index)?))
            }
            Parameter::NamedWithAllIndices { name, .. } => Some(items(name).unwrap_or_default()),
            Parameter::Positional(index) => state
                .arguments
                .get(*index as usize)
                .or(state.arguments.last().filter(|last| last.contains(UNKNOWN)))
                .and_then(|word| one(word)),
            Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => Some(state.arguments[1..].to_vec()),
            Parameter::Special(SpecialParameter::ShellName) => one(&state.arguments[0]),
            Parameter::Special(SpecialParameter::PositionalParameterCount)
                if !state.arguments.concat().contains(UNKNOWN) =>
            {
                one(&(state.arguments.len() - 1).to_string())
            }
            // A job's shell is not interactive.
            Parameter::Special(SpecialParameter::CurrentOptionFlags) => one("hBc"),
            Parameter::Special(SpecialParameter::LastExitStatus) if state.status == Some(true) => one("0"),
            Parameter::Special(_) => Some(unknown()),
        }
    }
}
