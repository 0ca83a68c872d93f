//! The shell's grammar.
//!
//! The parser is our own for three reasons. It takes linear time, so it needs no clock to stop it. It reads one command
//! at a time as a shell does, so what stands after an `exit` or a syntax error does not matter. And it knows that dash
//! has none of bash's extensions.

mod commands;
mod conditions;
mod parameters;
mod parser;
mod redirects;
mod words;

use std::cell::OnceCell;
use std::rc::Rc;

pub use parser::{NESTING_LIMIT, Parser, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Bash,
    /// bash when it is called `sh`, which reads other start-up files. Also an `sh` that cannot be told apart.
    BashAsSh,
    Dash,
    /// BusyBox's, which is dash with a few of bash's extensions and no arrays.
    Ash,
}

impl Dialect {
    pub fn is_bash(self) -> bool {
        matches!(self, Self::Bash | Self::BashAsSh)
    }
}

pub type List = Vec<Item>;

pub struct Item {
    pub first: Pipeline,
    /// Each with whether `&&` stands before it, and not `||`.
    pub rest: Vec<(bool, Pipeline)>,
    pub in_background: bool,
}

pub struct Pipeline {
    pub is_negated: bool,
    pub commands: Vec<Command>,
}

pub struct Command {
    pub kind: Kind,
    pub redirects: Vec<Redirect>,
    pub line: usize,
}

pub enum Kind {
    Simple {
        assignments: Vec<Assignment>,
        arguments: Vec<Argument>,
    },
    Group(List),
    Subshell(List),
    If {
        branches: Vec<(List, List)>,
        otherwise: List,
    },
    While {
        goes_on_when: bool,
        condition: List,
        body: List,
    },
    For {
        name: String,
        words: Option<Vec<Word>>,
        body: List,
    },
    Counted {
        start: Word,
        condition: Word,
        step: Word,
        body: List,
    },
    Case {
        subject: Word,
        arms: Vec<Arm>,
    },
    Arithmetic(Word),
    Test(Condition),
    Function {
        name: String,
        body: Rc<Command>,
        text: Rc<str>,
    },
    /// `select`, whose answers come from a person.
    Menu,
}

pub struct Arm {
    pub patterns: Vec<Word>,
    pub body: List,
    pub end: ArmEnd,
    pub line: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArmEnd {
    Done,
    /// `;&`
    FallThrough,
    /// `;;&`
    TestNext,
}

pub enum Argument {
    Word(Word),
    /// After `export`, `local` and the like.
    Assignment(Assignment),
}

pub struct Assignment {
    pub name: String,
    pub index: Option<Word>,
    pub appends: bool,
    pub value: Assigned,
}

pub enum Assigned {
    Scalar(Word),
    /// Each item with its `[key]=`, if it has one.
    Array(Vec<(Option<Word>, Word)>),
}

/// Inside `[[ ]]`.
pub enum Condition {
    Any(Vec<Condition>),
    All(Vec<Condition>),
    Not(Box<Condition>),
    Unary(String, Word),
    Binary(Word, String, Word),
}

pub struct Redirect {
    /// `None` for `{name}>`, whose number the shell chooses.
    pub descriptor: Option<u32>,
    pub target: Target,
}

pub enum Target {
    Read(Word),
    Write {
        file: Word,
        appends: bool,
        with_errors: bool,
    },
    Duplicate(Word),
    HereString(Word),
    /// Its text follows the line, so it is filled in later.
    HereDocument(Rc<OnceCell<Word>>),
}

pub type Word = Vec<Part>;

#[derive(Clone)]
pub enum Part {
    Bare(String),
    Quoted(String),
    DoubleQuoted(Word),
    Parameter(Rc<Parameter>),
    Command(Rc<List>),
    Arithmetic(Word),
    /// `<(…)`, or `>(…)`.
    Process {
        list: Rc<List>,
        is_input: bool,
    },
}

pub struct Parameter {
    pub name: String,
    pub index: Option<Index>,
    pub is_indirect: bool,
    pub operation: Operation,
}

pub enum Index {
    /// `[@]`, or `[*]`.
    All {
        joined: bool,
    },
    One(Word),
}

pub enum Operation {
    Value,
    Length,
    Keys,
    /// `${!prefix*}`
    Names,
    /// `sign` is one of `-=?+`. With a colon, empty counts as unset.
    Default {
        sign: char,
        has_colon: bool,
        word: Word,
    },
    Trim {
        from_end: bool,
        longest: bool,
        pattern: Word,
    },
    /// `anchor` is `/` for all matches, `#` for the start and `%` for the end.
    Replace {
        anchor: Option<char>,
        pattern: Word,
        with: Word,
    },
    Slice {
        offset: Word,
        length: Option<Word>,
    },
    Case {
        upper: bool,
        all: bool,
    },
    Quote,
    /// The shell refuses it when it gets there.
    Malformed,
    Unfollowed,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The word's text, if it has no quotes and no expansion.
pub fn literal(word: &Word) -> Option<&str> {
    if let [Part::Bare(text)] = &word[..] { Some(text) } else { None }
}
