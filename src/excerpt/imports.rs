//! The imports that a Python module makes whenever it is imported. Those in a function or under an `if` may not run.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

const OPENS: &str = "opens";
const LONG_QUOTES: usize = 2;

/// The two kinds of long quotes, then the calls by which Python code loads a library itself.
static SIGNS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let signs = ["\"\"\"", "'''", "CDLL(", "LoadLibrary(", "load_library(", "setdlopenflags(", "_dynamic_lib("];
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(signs).expect("few and short")
});

/// How much the importer needs a module. Most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Required,
    /// It is imported in a `try` whose handlers go on without it.
    Optional,
}

/// A line of a source's excerpt.
pub enum Statement<'a> {
    /// `module` may start with dots. `names` are what is taken from it, and each may be a module too.
    Import {
        need: Need,
        module: &'a str,
        names: Vec<&'a str>,
    },
    OpensLibraries,
}

impl<'a> Statement<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split(' ');
        let need = match words.next()? {
            "!" => Need::Required,
            "?" => Need::Optional,
            other => return (other == OPENS).then_some(Self::OpensLibraries),
        };
        Some(Self::Import { need, module: words.next()?, names: words.collect() })
    }
}

/// A `try` at the top level.
#[derive(Default)]
struct Attempt {
    imports: Vec<String>,
    /// That of the first line of the part that is being read.
    indent: Option<usize>,
    is_in_handler: bool,
    raises: bool,
}

pub fn cut(source: &[u8]) -> String {
    let (strings, opens) = long_strings(source);
    let mut strings = strings.iter().peekable();
    let mut excerpt = if opens { format!("{OPENS}\n") } else { String::new() };
    let mut add = |is_required: bool, imports: Vec<String>| {
        excerpt.extend(imports.iter().flat_map(|it| [if is_required { "! " } else { "? " }, it, "\n"]));
    };
    let mut attempt: Option<Attempt> = None;
    let mut read_to = 0;
    let first = if source.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
    for start in [first].into_iter().chain(memchr::memchr_iter(b'\n', source).map(|end| end + 1)) {
        let rest = &source[start..];
        let is_indented = matches!(rest.first(), Some(b' ' | b'\t'));
        if is_indented && attempt.is_none() || start < read_to {
            continue;
        }
        while strings.next_if(|string| string.end <= start).is_some() {}
        let indent = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let code = &rest[indent..];
        if strings.peek().is_some_and(|it| it.start < start) || code.first().is_none_or(|it| b"#\r\n)".contains(it)) {
            continue;
        }
        let mut imports = || {
            let (imports, length) = imports_at(code);
            read_to = start + indent + length;
            imports
        };
        let is_nested = is_indented && attempt.as_mut().is_some_and(|it| *it.indent.get_or_insert(indent) != indent);
        match &mut attempt {
            _ if is_nested => {}
            Some(attempt) if is_indented && attempt.is_in_handler => attempt.raises |= code.starts_with(b"raise"),
            Some(attempt) if is_indented => attempt.imports.extend(imports()),
            Some(attempt) if code.starts_with(b"except") => (attempt.is_in_handler, attempt.indent) = (true, None),
            _ => {
                if let Some(ended) = attempt.take() {
                    add(ended.raises || !ended.is_in_handler, ended.imports);
                }
                attempt = code.starts_with(b"try:").then(Attempt::default);
                add(true, imports());
            }
        }
    }
    if let Some(ended) = attempt {
        add(ended.raises, ended.imports);
    }
    excerpt
}

/// Where the strings in triple quotes are, and whether the code outside them loads a library.
fn long_strings(source: &[u8]) -> (Vec<Range<usize>>, bool) {
    let mut strings = Vec::new();
    let mut open = None;
    let mut opens_libraries = false;
    for sign in SIGNS.find_iter(source) {
        let kind = sign.pattern().as_usize();
        match open {
            None if kind < LONG_QUOTES => open = Some((kind, sign.start())),
            None => opens_libraries = true,
            Some((opened, start)) if opened == kind => {
                strings.push(start..sign.end());
                open = None;
            }
            Some(_) => {}
        }
    }
    (strings, opens_libraries)
}

/// If an import statement starts here: each module with the names that are taken from it, and the statement's length.
fn imports_at(code: &[u8]) -> (Vec<String>, usize) {
    if !code.starts_with(b"import ") && !code.starts_with(b"from ") {
        return (Vec::new(), 0);
    }
    let mut statement = String::new();
    let mut length = 0;
    let mut is_open = false;
    for line in code.split_inclusive(|byte| *byte == b'\n') {
        length += line.len();
        let line = String::from_utf8_lossy(line);
        let line = line.split(['#', ';']).next().unwrap_or_default().trim_end();
        is_open = (is_open || line.contains('(')) && !line.contains(')');
        statement += &line.replace(['(', ')', '\\'], " ");
        statement.push(' ');
        if !is_open && !line.ends_with('\\') {
            break;
        }
    }
    let first_words = |list: &str| -> Vec<String> {
        list.split(',').filter_map(|item| item.split_whitespace().next()).map(str::to_owned).collect()
    };
    let imports = match statement.strip_prefix("from ").map(|rest| rest.split_once(" import ")) {
        Some(Some((module, names))) => vec![[first_words(module), first_words(names)].concat().join(" ")],
        Some(None) => Vec::new(),
        None => first_words(&statement["import".len()..]),
    };
    (imports, length)
}

#[cfg(test)]
mod tests {
    use super::cut;

    #[test]
    fn only_imports_that_always_run_are_required() {
        let source = "\"\"\"Use:\nimport doc\n\"\"\"\nimport a.b as c, d  # e\r\nfrom .f import (g,\n  h as i,\n)\n\
            try:\n    import fast\nexcept ImportError:\n    import slow\n\
            try:\n    from . import _core\nexcept ImportError as error:\n    raise Broken from error\n\
            if x:\n    import maybe\ndef j():\n    import later\n    CDLL('k')\n";
        assert_eq!(cut(source.as_bytes()), "opens\n! a.b\n! d\n! .f g h\n? fast\n! . _core\n");
    }
}
