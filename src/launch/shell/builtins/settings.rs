//! `set`, `shopt`, `shift` and `alias`.

use crate::launch::shell::state::{State, Status};
use crate::launch::shell::step::Step;
use crate::launch::shell::syntax::Dialect;
use crate::launch::shell::text::{SPREAD, is_known, is_spread, unknown};

/// The options that the model heeds or `$-` shows, each with its letter if it has one.
const OPTIONS: [(&str, Option<char>); 19] = [
    ("allexport", Some('a')),
    ("errexit", Some('e')),
    ("noglob", Some('f')),
    ("interactive", Some('i')),
    ("nounset", Some('u')),
    ("xtrace", Some('x')),
    ("pipefail", None),
    ("posix", None),
    ("dotglob", None),
    ("expand_aliases", None),
    ("extglob", None),
    ("failglob", None),
    ("globstar", None),
    ("inherit_errexit", None),
    ("lastpipe", None),
    ("login_shell", None),
    ("nocaseglob", None),
    ("nocasematch", None),
    ("nullglob", None),
];
/// These change what a script means, in ways that the model does not follow.
const UNFOLLOWED: [&str; 10] = ["k", "n", "t", "C", "P", "keyword", "noexec", "noclobber", "physical", "xpg_echo"];

/// dash ends at any other.
const OF_DASH: &str = "a b e f i m n p s u v x C E I V allexport debug emacs errexit ignoreeof interactive monitor \
    noclobber noexec noglob nolog notify nounset pipefail privileged stdin verbose vi xtrace";

/// By its name or its letter.
pub fn option_named(word: &str) -> Option<&'static str> {
    let is_it = |(name, letter): &&(&str, Option<char>)| {
        *name == word || letter.is_some_and(|letter| word.chars().eq([letter]))
    };
    OPTIONS.iter().find(is_it).map(|(name, _)| *name)
}

impl State {
    /// `$-`
    pub fn option_letters(&self) -> String {
        let own = OPTIONS.iter().filter(|(name, _)| self.has_option(name)).filter_map(|(_, letter)| *letter);
        own.chain(if self.is_bash() { "hB" } else { "" }.chars()).collect()
    }
}

fn switch(step: &mut Step, word: &str, is_on: bool) {
    if step.state.process.dialect == Dialect::Dash && is_known(word) && !OF_DASH.split(' ').any(|it| it == word) {
        step.die();
    } else if let Some(option) = option_named(word) {
        step.state.set_option(option, is_on);
    } else if is_on && UNFOLLOWED.contains(&word) {
        let doubt = step.shell.doubt(&format!("sets the option {word}, which imglint does not follow"));
        step.shell.gave_up.get_or_insert(doubt);
    }
}

pub fn set(step: &mut Step, arguments: &[String]) -> Status {
    let mut rest = arguments;
    if rest.is_empty() {
        step.print(&unknown());
    }
    while let Some((word, after)) = rest.split_first() {
        if word == "--" || !word.starts_with(['-', '+']) {
            step.state.process_mut().arguments = if word == "--" { after } else { rest }.to_vec();
            break;
        }
        rest = after;
        for letter in word.chars().skip(1) {
            match rest.split_first().filter(|_| letter == 'o') {
                // dash has had it only since 0.5.12, and Debian's older one ends the script here.
                Some((name, _))
                    if name == "pipefail" && step.state.process.dialect == Dialect::Dash && !step.decide(None) =>
                {
                    return step.die();
                }
                Some((name, after)) => {
                    switch(step, name, word.starts_with('-'));
                    rest = after;
                }
                None if letter == 'o' => step.print(&unknown()),
                None => switch(step, &letter.to_string(), word.starts_with('-')),
            }
        }
    }
    Status::OK
}

pub fn shopt(step: &mut Step, arguments: &[String]) -> Status {
    let (flags, names): (Vec<&String>, Vec<&String>) = arguments.iter().partition(|word| word.starts_with('-'));
    let has = |letter: char| flags.iter().any(|flag| flag.contains(letter));
    if has('s') || has('u') {
        names.iter().for_each(|name| switch(step, name, has('s')));
        return Status::OK;
    }
    let states: Option<Vec<bool>> = names.iter().map(|name| Some(step.state.has_option(option_named(name)?))).collect();
    match states.as_deref() {
        _ if has('q') => {}
        Some([is_on]) if has('p') && !has('o') => {
            step.print(&format!("shopt -{} {}\n", if *is_on { 's' } else { 'u' }, names[0]))
        }
        _ => step.print(&unknown()),
    }
    states.map_or(Status::Unknown, |states| (!states.contains(&false)).into())
}

pub fn shift(step: &mut Step, arguments: &[String]) -> Status {
    let words = step.state.process.arguments.clone();
    let spread = words.iter().position(|word| is_spread(word));
    let (left, status) = match arguments.first().map_or(Some(1), |count| count.trim().parse::<usize>().ok()) {
        Some(count) if count <= spread.unwrap_or(words.len()) => (words[count..].to_vec(), Status::OK),
        _ if spread.is_none() && arguments.iter().all(|word| is_known(word)) => {
            return if step.state.is_bash() { Status::Code(1) } else { step.die() };
        }
        // What is left of the user's command is still the user's command.
        _ => (
            vec![spread.filter(|at| at + 1 == words.len()).map_or(SPREAD.into(), |at| words[at].clone())],
            Status::Unknown,
        ),
    };
    step.state.process_mut().arguments = left;
    status
}

pub fn alias(step: &mut Step, defines: bool, arguments: &[String]) -> Status {
    let line_count = step.shell.context.line_count;
    let aliases = &mut step.state.process_mut().aliases;
    let mut is_there = true;
    for word in arguments {
        match word.split_once('=') {
            Some((name, text)) if defines => _ = aliases.insert(name.to_owned(), (text.to_owned(), line_count)),
            _ if defines => is_there &= aliases.contains_key(word),
            _ if word == "-a" => aliases.clear(),
            _ => is_there &= aliases.remove(word).is_some(),
        }
    }
    is_there.into()
}
