//! `--format`: a report in any number of forms, and the exit code, which depends on none of them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::inputs::{Inputs, collide};
use super::{Exit, complain, print, print_exactly};
use crate::base::explained::{Explained, helped};
use crate::policy::Rules;
use crate::render::{self, Repeated};
use crate::report::Report;

#[derive(Args)]
pub struct Outputs {
    /// text, json, sarif, junit, github, markdown or html. With =FILE it goes there, and can be repeated [default:
    /// text]
    #[arg(long = "format", value_name = "FORMAT[=FILE]")]
    formats: Vec<Output>,
}

#[derive(Clone)]
struct Output {
    form: Form,
    file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Form {
    Text,
    Json,
    Sarif,
    Junit,
    Github,
    Markdown,
    Html,
}

impl FromStr for Output {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, file) = text.split_once('=').map_or((text, None), |(name, file)| (name, Some(file)));
        let form = Form::from_str(name, true)
            .map_err(|_| "the formats are text, json, sarif, junit, github, markdown and html".to_owned())?;
        if file == Some("") {
            return Err("a file's name must follow the =".into());
        }
        Ok(Self { form, file: file.filter(|file| *file != "-").map(PathBuf::from) })
    }
}

impl Outputs {
    /// Before the work, which may take long.
    pub fn check(&self, inputs: &Inputs) -> Result<()> {
        self.check_with(&[], inputs)
    }

    /// `others` are further files that the run writes.
    pub fn check_with(&self, others: &[&Path], inputs: &Inputs) -> Result<()> {
        let help = "give each its own file, as in --format sarif=imglint.sarif";
        let to_stdout = self.formats.iter().filter(|output| output.file.is_none()).count();
        ensure!(to_stdout < 2, helped("two formats would go to stdout", help));
        let mut files: Vec<&Path> = self.formats.iter().filter_map(|output| output.file.as_deref()).collect();
        for folder in files.iter().filter_map(|file| file.parent()) {
            fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        }
        files.extend(others);
        for (at, file) in files.iter().enumerate() {
            let is_taken = files[..at].iter().any(|earlier| earlier == file || collide(earlier, file));
            ensure!(!is_taken, helped(format!("two formats would go to {}", file.display()), help));
            inputs.spare(file)?;
        }
        Ok(())
    }

    /// `options` are those that the `fix` command in the text needs too.
    pub fn deliver(&self, report: &Report, rules: &Rules, options: &Repeated) -> Result<Exit> {
        let render = |form: Form| -> Result<String> {
            Ok(match form {
                Form::Text => render::text(report, options),
                Form::Json => serde_json::to_string_pretty(report)? + "\n",
                Form::Sarif => serde_json::to_string_pretty(&render::sarif(report, &rules.policy))? + "\n",
                Form::Junit => render::junit(report, rules.threshold)?,
                Form::Github => render::github(report),
                Form::Markdown => render::markdown(report),
                Form::Html => render::html(report)?,
            })
        };
        let sections = report.sections();
        let mut exit = Exit::findings_if(report.fails(rules.threshold));
        match self.formats.iter().find(|output| output.file.is_none()).map_or(Form::Text, |output| output.form) {
            Form::Text | Form::Json if sections.is_empty() && !report.errors.is_empty() && report.fleet.is_none() => {}
            Form::Text => print(&render(Form::Text)?)?,
            form => print_exactly(&render(form)?)?,
        }
        for (form, file) in self.formats.iter().filter_map(|output| Some((output.form, output.file.as_ref()?))) {
            let mut text = render(form)?;
            if form == Form::Text {
                text = anstream::adapter::strip_str(&text).to_string();
                text.extend(report.errors.iter().map(|error| format!("\nerror: {}\n", error.one_line())));
            }
            if let Err(error) = fs::write(file, text).with_context(|| format!("cannot write {}", file.display())) {
                exit = complain(&Explained::of(error.as_ref()));
            }
        }
        Ok(report.errors.iter().map(|error| complain(&error.explained())).fold(exit, Exit::max))
    }
}

/// As text on stderr, for a command whose stdout has something else.
pub fn deliver_aside(report: &Report, rules: &Rules) -> Exit {
    let _ = anstream::stderr().write_all(render::text(report, &Repeated::default()).as_bytes());
    let exit = Exit::findings_if(report.fails(rules.threshold));
    report.errors.iter().map(|error| complain(&error.explained())).fold(exit, Exit::max)
}
