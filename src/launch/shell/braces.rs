//! bash's `{a,b}` and `{1..3}`.

use super::syntax::{Part, Word};

const WORD_LIMIT: usize = 2000;
const LENGTH_LIMIT: usize = 2000;

#[derive(Clone, Copy)]
enum Token<'a> {
    Character(char),
    Other(&'a Part),
}

/// `None` if that is not known, as past the limits.
pub fn expand(word: &Word) -> Option<Vec<Word>> {
    if !word.iter().any(|part| matches!(part, Part::Bare(text) if text.contains('{'))) {
        return Some(vec![word.clone()]);
    }
    // bash expands braces before it reads names, so `$A{1,2}` is `$A1` and `$A2`.
    let may_lengthen_name = |pair: &[Part]| {
        let [Part::Parameter(_), Part::Bare(text)] = pair else { return false };
        text.starts_with('{')
            && text.split(['{', ',']).any(|it| it.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    if word.windows(2).any(may_lengthen_name) {
        return None;
    }
    let tokens = word.iter().flat_map(|part| match part {
        Part::Bare(text) => text.chars().map(Token::Character).collect(),
        other => vec![Token::Other(other)],
    });
    let mut pending = vec![Some(tokens.collect::<Vec<_>>()).filter(|tokens| tokens.len() <= LENGTH_LIMIT)?];
    let mut words = Vec::new();
    while let Some(tokens) = pending.pop() {
        match (0..tokens.len()).find_map(|open| Some((open, choices(&tokens[open..])?))) {
            Some((open, (choices, length))) => {
                let joined = |choice: &Vec<_>| [&tokens[..open], choice, &tokens[open + length..]].concat();
                pending.extend(choices.iter().rev().map(joined));
            }
            None => words.push(word_of(&tokens)),
        }
        (words.len() + pending.len() <= WORD_LIMIT).then_some(())?;
    }
    Some(words)
}

/// For tokens that start with a brace expansion: what it stands for, and its length.
fn choices<'a>(tokens: &[Token<'a>]) -> Option<(Vec<Vec<Token<'a>>>, usize)> {
    matches!(tokens[0], Token::Character('{')).then_some(())?;
    let mut choices = Vec::new();
    let mut depth = 0;
    let mut start = 1;
    for (at, token) in tokens.iter().enumerate() {
        let Token::Character(character) = token else { continue };
        depth += i32::from(*character == '{') - i32::from(*character == '}');
        if depth == 0 || depth == 1 && *character == ',' {
            choices.push(tokens[start..at].to_vec());
            start = at + 1;
        }
        if depth == 0 {
            return Some((if choices.len() > 1 { choices } else { sequence(&choices[0])? }, start));
        }
    }
    None
}

fn sequence<'a>(tokens: &[Token]) -> Option<Vec<Vec<Token<'a>>>> {
    let character = |token: &Token| if let Token::Character(character) = token { Some(*character) } else { None };
    let text: String = tokens.iter().map(character).collect::<Option<_>>()?;
    let bounds: Vec<&str> = text.split("..").collect();
    let (first, last, step) = match bounds[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse::<i32>().ok()?.unsigned_abs().max(1) as usize),
        _ => return None,
    };
    let letter =
        |text: &str| Some(text).filter(|it| it.len() == 1)?.bytes().find(u8::is_ascii_alphabetic).map(i32::from);
    let letters = letter(first).zip(letter(last));
    let (from, to) = letters.or_else(|| first.parse().ok().zip(last.parse().ok()))?;
    let is_padded = [first, last].iter().any(|bound| bound.len() > 1 && bound.trim_start_matches('-').starts_with('0'));
    let width = if is_padded { first.len().max(last.len()) } else { 0 };
    let item = |offset: u32| {
        let number = i64::from(from) + i64::from(offset) * if from <= to { 1 } else { -1 };
        let text = if letters.is_some() { char::from(number as u8).to_string() } else { format!("{number:0width$}") };
        text.chars().map(Token::Character).collect()
    };
    // One more than the limit tells the caller that it was passed.
    Some((0..=from.abs_diff(to)).step_by(step).take(WORD_LIMIT + 1).map(item).collect())
}

fn word_of(tokens: &[Token]) -> Word {
    let mut word = Word::new();
    for token in tokens {
        match (token, word.last_mut()) {
            (Token::Character(character), Some(Part::Bare(text))) => text.push(*character),
            (Token::Character(character), _) => word.push(Part::Bare(character.to_string())),
            (Token::Other(part), _) => word.push((*part).clone()),
        }
    }
    word
}
