//! The command line. One file for each subcommand.

mod cache;
mod diff;
mod fix;
mod host;
mod inputs;
mod inspect;
mod launch;
mod lint;
mod log;
mod manual;
mod options;
mod output;
mod pod;
mod rules;
mod scan;
mod serve;
mod verbosity;
mod why;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Serialize;

use crate::base::explained::Explained;
use crate::lint::Linter;
use crate::report::SCHEMA;
use options::LintOptions;
use verbosity::Verbosity;

const IMAGE_FORMS: &str = "\
IMAGE is a registry reference, docker://REF, oci:DIR[:TAG], oci-archive:FILE[:TAG], docker-archive:FILE[:REF], \
docker-daemon:REF, containers-storage:REF, containerd-store:REF, dir:DIR, or a path: an archive, a .sqsh, a .sif, an unpacked root, or / for this very system.

Exit codes: 0, nothing at or above --fail-on; 1, findings; 2, the job could not be done.";

/// Tells whether a GPU container image imports, runs on a GPU and uses the fabric, without running it
#[derive(Parser)]
#[command(name = "imglint", version, after_help = IMAGE_FORMS, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    lint: lint::Lint,
    #[command(flatten)]
    verbosity: Verbosity,
}

#[derive(Subcommand)]
enum Command {
    /// Judge images by the rules. This is the default command
    #[command(after_help = IMAGE_FORMS)]
    Lint(lint::Lint),
    /// Print a proved patch as a Dockerfile, or write the patched image
    Fix(fix::Fix),
    /// Show which file a library's name gives, and why the other copies lost
    Why(why::Why),
    /// List an image's components, their versions and origins, and which are live
    Inspect(inspect::Inspect),
    /// Show what changed between two images in what loads, in settings and in findings
    Diff(diff::Diff),
    /// Judge each container of Kubernetes manifests as it will really start
    Pod(pod::Pod),
    /// Audit repositories, a whole registry or a list of images
    Scan(scan::Scan),
    /// Put the reports of a scan's shards together
    Merge(scan::Merge),
    /// Run the admission webhook, and judge images as they are pushed
    Serve(serve::Serve),
    /// Check this node's PCIe tree, RDMA ports and driver
    Host(host::Host),
    /// Read a job's NCCL log: what its ranks got, which differ, and whether its image is the cause
    Log(log::Log),
    /// List the rules or the targets
    Rules(rules::Rules),
    /// Explain one rule
    Explain(rules::Explain),
    /// Print the JSON Schema of the rule or config format, for editors
    Schema(rules::Schema),
    /// Show or prune the cache of layer indexes
    Cache(cache::CacheCommand),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print the man page, or write the pages of all commands
    Man(manual::Man),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Clean = 0,
    Findings = 1,
    Failed = 2,
}

impl Exit {
    fn findings_if(failing: bool) -> Self {
        if failing { Self::Findings } else { Self::Clean }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

/// What every command that reads an image takes.
#[derive(Args)]
struct Common {
    #[command(flatten)]
    options: LintOptions,
}

impl Common {
    fn inputs(&self) -> inputs::Inputs {
        inputs::Inputs::of_lint(&self.options)
    }

    fn linter(&self) -> Result<Linter> {
        Linter::new(self.options.run_options()?)
    }
}

/// Any option before a command would make clap take the command for an image. `-v` and `-q` belong to every command.
fn with_command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_verbosity = |word: &&OsString| ["-q", "--quiet", "-v", "-vv", "--verbose"].iter().any(|flag| word == flag);
    let at = 1 + words.iter().skip(1).take_while(is_verbosity).count();
    if words.get(at).and_then(|word| word.to_str()).is_some_and(Command::has_subcommand) {
        words[1..=at].rotate_right(1);
    }
    words
}

pub fn run() -> ExitCode {
    let cli = Cli::parse_from(with_command_first(std::env::args_os().collect()));
    let command = cli.command.unwrap_or(Command::Lint(cli.lint));
    if !matches!(command, Command::Serve(_)) {
        cli.verbosity.show_on_stderr();
    }
    let result = match command {
        Command::Lint(command) => command.run(),
        Command::Fix(command) => command.run(),
        Command::Why(command) => command.run(),
        Command::Inspect(command) => command.run(),
        Command::Diff(command) => command.run(),
        Command::Pod(command) => command.run(),
        Command::Scan(command) => command.run(),
        Command::Merge(command) => command.run(),
        Command::Serve(command) => command.run(cli.verbosity),
        Command::Host(command) => command.run(),
        Command::Log(command) => command.run(),
        Command::Rules(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::Schema(command) => command.run(),
        Command::Cache(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Man(command) => command.run(),
    };
    ExitCode::from(result.unwrap_or_else(|error| complain(&Explained::of(error.as_ref()))) as u8)
}

fn complain(error: &Explained) -> Exit {
    let style = anstyle::AnsiColor::Red.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}error{style:#}: {error}");
    Exit::Failed
}

/// A reader that has seen enough, as `head` has, is no failure.
fn print(text: &str) -> Result<()> {
    written(anstream::stdout().write_all(text.as_bytes()))
}

/// For text that has no colours of ours, and must come out byte for byte.
fn print_exactly(text: &str) -> Result<()> {
    written(io::stdout().write_all(text.as_bytes()))
}

fn written(result: io::Result<()>) -> Result<()> {
    result
        .and_then(|()| io::stdout().flush())
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
        .context("cannot write to stdout")
}

fn print_json(value: &impl Serialize) -> Result<()> {
    print_exactly(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Prints one entry for each platform and place, as text or under `key` in JSON.
fn print_entries<T: Serialize>(format: Format, key: &str, entries: &[T], text: fn(&[T]) -> String) -> Result<()> {
    match format {
        Format::Text => print(&text(entries)),
        Format::Json => print_json(&serde_json::json!({ "schema": SCHEMA, key: entries })),
    }
}
