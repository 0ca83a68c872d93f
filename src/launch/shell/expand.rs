//! Word expansion: tildes, substitutions, field splitting and globs.

use super::braces;
use super::control::only_input;
use super::disk::Sight;
use super::limits::with_stack;
use super::pattern::{Pattern, Style, Written};
use super::state::{Flow, State, Stream};
use super::step::{Step, VALUE_LIMIT};
use super::streams::FIRST_SUBSTITUTED;
use super::syntax::{Dialect, List, Part, Word, is_name};
use super::text::{SPREAD, flat, is_known, is_spread, unknown};
use crate::base::text::UNKNOWN;
use crate::rootfs::User;

const FIELD_LIMIT: usize = 10_000;

pub enum Piece {
    Quoted(String),
    /// Written bare: it may be a pattern.
    Bare(String),
    /// The result of an unquoted expansion: it may be a pattern, and is split into fields.
    Splittable(String),
    /// Between the items of `"$@"` or of an array.
    Break,
}

impl Piece {
    pub fn expanded(text: String, in_quotes: bool) -> Self {
        if in_quotes { Self::Quoted(text) } else { Self::Splittable(text) }
    }
}

fn text_of(written: &[Written]) -> String {
    written.iter().map(|(character, _)| character).collect()
}

impl State {
    pub fn separators(&self) -> String {
        self.variables.guess("IFS").unwrap_or(" \t\n").to_owned()
    }

    pub fn pattern_style(&self) -> Style {
        Style {
            has_groups: self.has_option("extglob"),
            caret_negates: self.process.dialect != Dialect::Dash,
            ignores_case: false,
        }
    }
}

impl Step<'_, '_> {
    /// As in a `case` or a redirection: no splitting and no globs.
    pub fn text(&mut self, word: &Word) -> String {
        flat(&text_of(&self.written(word)))
    }

    /// The same, with a tilde expanded after each colon too.
    pub fn assigned_text(&mut self, word: &Word) -> String {
        let word = self.with_tildes(word, true);
        self.text(&word)
    }

    /// For a pattern, in which what was quoted matches only itself.
    pub fn written(&mut self, word: &Word) -> Vec<Written> {
        let word = self.with_tildes(word, false);
        let mut written = Vec::new();
        for piece in self.pieces(&word, false) {
            match piece {
                Piece::Quoted(text) => written.extend(text.chars().map(|c| (c, true))),
                Piece::Bare(text) | Piece::Splittable(text) => written.extend(text.chars().map(|c| (c, false))),
                Piece::Break => written.push((' ', true)),
            }
        }
        written
    }

    /// `None` if that is not known, or would take too long.
    pub fn matches(&mut self, subject: &str, pattern: &Word, style: Style) -> Option<bool> {
        let style = Style { ignores_case: self.state.has_option("nocasematch"), ..style };
        let pattern = Pattern::new(&self.written(pattern), style);
        self.shell.affords(pattern.cost(subject.len()) / 64).then(|| pattern.matches(subject))?
    }

    /// As in a command's arguments.
    pub fn fields(&mut self, word: &Word) -> Vec<String> {
        let alternatives = if self.state.is_bash() { braces::expand(word) } else { Some(vec![word.clone()]) };
        let Some(alternatives) = alternatives else { return vec![SPREAD.into()] };
        let mut fields = Vec::new();
        let is_alone = alternatives.len() == 1;
        for word in alternatives {
            let word = match self.like_assignment(&word).filter(|_| is_alone) {
                Some((name, value)) => [vec![name], self.with_tildes(&value, true)].concat(),
                None => self.with_tildes(&word, false),
            };
            let pieces = self.pieces(&word, false);
            for field in self.split(pieces) {
                fields.extend(self.glob(&field));
                if fields.len() > FIELD_LIMIT {
                    return vec![SPREAD.into()];
                }
            }
        }
        self.shell.spend(fields.len() / 16);
        fields
    }

    /// bash expands the tildes in the value of any word that looks like an assignment, as in `env PATH=~/bin`.
    fn like_assignment(&self, word: &Word) -> Option<(Part, Word)> {
        let (Part::Bare(first), rest) = word.split_first()? else { return None };
        let (name, value) = first.split_once('=').filter(|(name, _)| is_name(name))?;
        let is_expanded = self.state.process.dialect == Dialect::Bash && !self.state.has_option("posix");
        is_expanded.then(|| (Part::Bare(format!("{name}=")), [&[Part::Bare(value.to_owned())], rest].concat()))
    }

    pub fn with_tildes(&mut self, word: &Word, after_colons: bool) -> Word {
        let mut expanded = Word::new();
        for (at, part) in word.iter().enumerate() {
            let Part::Bare(text) = part else {
                expanded.push(part.clone());
                continue;
            };
            let entries: Vec<&str> = if after_colons { text.split_inclusive(':').collect() } else { vec![text] };
            for (number, entry) in entries.iter().enumerate() {
                let end = entry.find(['/', ':']).or((at + 1 == word.len()).then_some(entry.len()));
                match end.filter(|_| entry.starts_with('~') && (at == 0 || number > 0)) {
                    Some(end) if let Some(home) = self.home(&entry[1..end]) => {
                        expanded.extend([Part::Quoted(home), Part::Bare(entry[end..].to_owned())])
                    }
                    _ => expanded.push(Part::Bare((*entry).to_owned())),
                }
            }
        }
        expanded
    }

    fn home(&mut self, user: &str) -> Option<String> {
        match user {
            "" if self.state.variables.guess("HOME").is_some() => Some(self.text_of("HOME")),
            "" => self.state.process.user.home.clone().filter(|_| self.state.is_bash()),
            "+" | "-" if self.state.is_bash() => Some(self.text_of(if user == "+" { "PWD" } else { "OLDPWD" })),
            // bash's stack of folders, and no user's number.
            _ if let Ok(depth) = user.parse::<isize>() => {
                (self.state.is_bash() && depth.unsigned_abs() <= self.state.process.folder_stack.len()).then(unknown)
            }
            _ => self.with_files(|files| User::resolve(user, files)?.home).unwrap_or_else(|| Some(unknown())),
        }
    }

    pub fn pieces(&mut self, word: &Word, in_quotes: bool) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut size = 0;
        for part in word {
            let start = pieces.len();
            with_stack(|| self.expand_part(part, in_quotes, &mut pieces));
            size += pieces[start..].iter().map(Piece::size).sum::<usize>();
            if size > VALUE_LIMIT {
                return vec![Piece::Quoted(SPREAD.into())];
            }
        }
        self.shell.spend(word.len() / 8 + size / 256);
        pieces
    }

    fn expand_part(&mut self, part: &Part, in_quotes: bool, pieces: &mut Vec<Piece>) {
        match part {
            Part::Bare(text) if !in_quotes => pieces.push(Piece::Bare(text.clone())),
            Part::Bare(text) | Part::Quoted(text) => pieces.push(Piece::Quoted(text.clone())),
            Part::DoubleQuoted(inner) if inner.is_empty() => pieces.push(Piece::Quoted(String::new())),
            Part::DoubleQuoted(inner) => pieces.extend(self.pieces(inner, true)),
            Part::Parameter(parameter) => pieces.extend(self.parameter(parameter, in_quotes)),
            Part::Command(list) => {
                let output = self.output_of(list);
                pieces.push(Piece::expanded(output.trim_end_matches('\n').replace('\0', ""), in_quotes));
            }
            Part::Arithmetic(word) => {
                let number = self.calculated(word).map_or_else(unknown, |number| number.to_string());
                // A number is one field, whatever it is.
                pieces.push(Piece::expanded(number.clone(), in_quotes || !is_known(&number)));
            }
            Part::Process { list, is_input: true } => {
                let status = self.substituted;
                let output = self.output_of(list);
                self.substituted = status;
                let pipe = self.state.new_pipe(output);
                pieces.push(Piece::Quoted(format!("/dev/fd/{}", pipe + FIRST_SUBSTITUTED as usize)));
            }
            Part::Process { is_input: false, .. } => pieces.push(Piece::Quoted("/dev/null".into())),
        }
    }

    fn output_of(&mut self, list: &List) -> String {
        if !self.state.is_running() {
            return String::new();
        }
        let status = self.state.status;
        let pipe = self.state.new_pipe(String::new());
        let outer = self.state.connect(1, Some(Stream::Pipe(pipe)));
        let ways = self.shell.substitution(self.state.clone(), list);
        self.go_on_in(ways);
        self.state.connect(1, outer);
        self.substituted = Some(self.state.status);
        // From 5.2 on, bash reads `$(<file)` itself, so that `set -e` sees a failure.
        let has_failed = self.state.status.is_ok() == Some(false) && self.state.has_option("errexit");
        if has_failed && self.state.is_bash() && only_input(list).is_some() && self.decide(None) {
            self.die();
        }
        if self.state.flow == Flow::Running && !self.state.is_bash() {
            self.state.status = status;
        }
        self.state.close_pipe(pipe)
    }

    fn split(&mut self, pieces: Vec<Piece>) -> Vec<Vec<Written>> {
        let separators = self.separators();
        let mut fields = Vec::new();
        let mut field: Option<Vec<Written>> = None;
        // A blank has ended the last field, so one other separator that follows belongs to it.
        let mut follows_blank = false;
        for piece in pieces {
            match piece {
                Piece::Quoted(text) => field.get_or_insert_default().extend(text.chars().map(|c| (c, true))),
                Piece::Bare(text) if text.is_empty() => {}
                Piece::Bare(text) => field.get_or_insert_default().extend(text.chars().map(|c| (c, false))),
                Piece::Break => fields.extend(field.take()),
                Piece::Splittable(text) if !is_known(&separators) && !text.is_empty() => {
                    field.get_or_insert_default().push((SPREAD, true))
                }
                Piece::Splittable(text) => {
                    for character in text.chars() {
                        if !separators.contains(character) {
                            field
                                .get_or_insert_default()
                                .push((if character == UNKNOWN { SPREAD } else { character }, false));
                        } else if " \t\n".contains(character) {
                            follows_blank |= field.is_some();
                            fields.extend(field.take());
                        } else {
                            fields.extend(field.take().or((!follows_blank).then(Vec::new)));
                            follows_blank = false;
                        }
                    }
                }
            }
        }
        fields.extend(field);
        fields
    }

    pub fn separators(&mut self) -> String {
        self.variable("IFS");
        self.state.separators()
    }

    fn glob(&mut self, field: &[Written]) -> Vec<String> {
        let text = text_of(field);
        let may_be_pattern = field.iter().any(|(character, is_quoted)| !is_quoted && "*?[(".contains(*character));
        if !may_be_pattern || is_spread(&text) || self.state.has_option("noglob") {
            return vec![text];
        }
        let style = Style { ignores_case: self.state.has_option("nocaseglob"), ..self.state.pattern_style() };
        let names: Vec<Pattern> = field.split(|(c, _)| *c == '/').map(|name| Pattern::new(name, style)).collect();
        if names.iter().all(|name| name.literal().is_some()) {
            return vec![text];
        }
        let is_recursive = self.state.has_option("globstar") && text.contains("**");
        match self.matching_paths(&names).filter(|_| is_known(&text) && !is_recursive) {
            Some(paths) if !paths.is_empty() || self.state.has_option("nullglob") => paths,
            Some(_) if self.state.has_option("failglob") => {
                self.abandon();
                Vec::new()
            }
            Some(_) => vec![text],
            None => vec![SPREAD.into()],
        }
    }

    /// `None` if the image does not tell.
    fn matching_paths(&mut self, names: &[Pattern]) -> Option<Vec<String>> {
        let mut paths = vec![String::new()];
        for (at, pattern) in names.iter().enumerate() {
            let end = if at + 1 == names.len() { "" } else { "/" };
            let mut longer = Vec::new();
            for folder in paths {
                if let Some(name) = pattern.literal() {
                    longer.push(format!("{folder}{name}{end}"));
                    continue;
                }
                let shows_hidden = pattern.starts_with_dot() || self.state.has_option("dotglob");
                for name in self.list(if folder.is_empty() { "." } else { &folder })? {
                    self.shell.affords(pattern.cost(name.len()) / 256).then_some(())?;
                    if (shows_hidden || !name.starts_with('.')) && pattern.matches(&name)? {
                        longer.push(format!("{folder}{name}{end}"));
                    }
                }
            }
            paths = Some(longer).filter(|longer| longer.len() <= FIELD_LIMIT)?;
        }
        let mut found = Vec::new();
        for path in paths {
            match self.look_at_link(&path) {
                Sight::Absent => {}
                // The folder's listing has shown it.
                Sight::Unknown if names.last().is_some_and(|name| name.literal().is_some()) => return None,
                _ => found.push(path),
            }
        }
        found.sort();
        Some(found)
    }
}

impl Piece {
    fn size(&self) -> usize {
        match self {
            Self::Quoted(text) | Self::Bare(text) | Self::Splittable(text) => text.len(),
            Self::Break => 1,
        }
    }
}
