//! Placing findings at the lines of the Dockerfile that built the image.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use parse_dockerfile::{Command, Instruction, Stage};

use super::finding::{Finding, Line};
use crate::base::toml_file::read_text;

pub struct Dockerfile {
    name: String,
    /// The last stage's instructions and those of the stages that it is built on, latest first.
    steps: Vec<(usize, Step)>,
    /// The `FROM` that brings the base image, which answers for whatever no later line made.
    base: usize,
}

enum Step {
    Env(Vec<String>),
    /// The words of a command.
    Run(String),
    /// Where `COPY` or `ADD` puts its files.
    Copy(String),
}

impl Dockerfile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let text = read_text(path)?;
        let parsed = parse_dockerfile::parse(&text).map_err(|error| anyhow!("{name} is no Dockerfile: {error}"))?;
        let line = |offset: usize| text[..offset].matches('\n').count() + 1;
        let mut stages: Vec<Stage> = parsed.stages().collect();
        let mut stage = stages.pop().with_context(|| format!("{name} has no FROM"))?;
        let mut steps = Vec::new();
        loop {
            steps.extend(stage.instructions.iter().rev().filter_map(step).map(|(offset, step)| (line(offset), step)));
            let is_parent = |earlier: &Stage| {
                earlier
                    .from
                    .as_
                    .as_ref()
                    .is_some_and(|(_, name)| name.value.eq_ignore_ascii_case(&stage.from.image.value))
            };
            let Some(parent) = stages.iter().rposition(is_parent) else {
                return Ok(Self { name, steps, base: line(stage.from.from.span.start) });
            };
            stage = stages.swap_remove(parent);
            stages.truncate(parent);
        }
    }

    pub fn locate(&self, findings: &mut [Finding]) {
        for finding in findings {
            let leads = &finding.leads;
            let made_by = finding.leads.step.as_deref().unwrap_or_default();
            let sets = |name: &String| {
                self.steps.iter().find(|(_, step)| matches!(step, Step::Env(names) if names.contains(name)))
            };
            let makes = |(_, step): &&(usize, Step)| match step {
                Step::Env(_) => false,
                Step::Run(command) => made_by
                    .strip_prefix("RUN ")
                    .is_some_and(|run| run == command || command.contains("<<") && run.starts_with(command)),
                Step::Copy(to) => {
                    let mut words = made_by.split(' ');
                    matches!(words.next(), Some("COPY" | "ADD")) && words.next_back() == Some(to)
                }
            };
            let step = leads.variables.iter().find_map(sets).or_else(|| self.steps.iter().find(makes));
            finding.location = Some(Line { file: self.name.clone(), line: step.map_or(self.base, |(line, _)| *line) });
        }
    }
}

/// With its offset in the file.
fn step(instruction: &Instruction) -> Option<(usize, Step)> {
    let (keyword, step) = match instruction {
        Instruction::Env(env) => {
            let words = shlex::split(&env.arguments.value)?;
            // The old form, `ENV NAME value`, sets one name.
            let count = if words.first()?.contains('=') { words.len() } else { 1 };
            let names = words[..count].iter().filter_map(|word| word.split('=').next());
            (&env.env, Step::Env(names.map(str::to_owned).collect()))
        }
        Instruction::Run(run) => {
            let words: Vec<&str> = match &run.arguments {
                Command::Exec(words) => words.value.iter().flat_map(|word| word.value.split_whitespace()).collect(),
                Command::Shell(text) => {
                    let lines = text.value.lines().filter(|line| !line.trim_start().starts_with('#'));
                    lines.flat_map(|line| line.trim_end().trim_end_matches('\\').split_whitespace()).collect()
                }
                _ => return None,
            };
            (&run.run, Step::Run(words.join(" ")))
        }
        Instruction::Copy(copy) => (&copy.copy, Step::Copy(copy.dest.value.to_string())),
        Instruction::Add(add) => (&add.add, Step::Copy(add.dest.value.to_string())),
        _ => return None,
    };
    Some((keyword.span.start, step))
}
