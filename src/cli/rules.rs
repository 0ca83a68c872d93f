//! `imglint rules`, `explain` and `schema`.

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::options::PolicyOptions;
use super::{Exit, print, print_exactly, print_json};
use crate::base::explained::helped;
use crate::policy::{self, ConfigFile, RuleFile};
use crate::render::{explanation, rule_list, rule_manual, target_list};
use crate::report::SCHEMA;

#[derive(Args)]
pub struct Rules {
    /// List the targets instead
    #[arg(long, conflicts_with = "format")]
    targets: bool,
    /// The list's form
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum ListFormat {
    #[default]
    Text,
    Json,
    /// The whole manual
    Markdown,
}

impl Rules {
    pub fn run(self) -> Result<Exit> {
        let policy = policy::Rules::load(&self.policy.sources())?.policy;
        match self.format {
            ListFormat::Text => print(&if self.targets { target_list(&policy) } else { rule_list(&policy) })?,
            ListFormat::Markdown => print_exactly(&rule_manual(&policy))?,
            ListFormat::Json => {
                let rules = policy.enabled().map(|rule| {
                    json!({
                        "id": rule.id(),
                        "severity": rule.severity,
                        "summary": rule.summary,
                        "why": rule.why,
                        "remedy": rule.remedy,
                        "sources": rule.sources,
                    })
                });
                print_json(&json!({ "schema": SCHEMA, "rules": rules.collect::<Value>() }))?;
            }
        }
        Ok(Exit::Clean)
    }
}

#[derive(Args)]
pub struct Explain {
    /// A rule's id
    rule: String,
    #[command(flatten)]
    policy: PolicyOptions,
}

impl Explain {
    pub fn run(self) -> Result<Exit> {
        let policy = policy::Rules::load(&self.policy.sources())?.policy;
        let rule = policy.rule(&self.rule).map_err(|unknown| helped(unknown, "`imglint rules` lists them"))?;
        print(&explanation(rule)).map(|()| Exit::Clean)
    }
}

#[derive(Args)]
pub struct Schema {
    /// The kind of file
    #[arg(value_enum, default_value_t)]
    kind: FileKind,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum FileKind {
    /// Rules, targets and advisories
    #[default]
    Rules,
    /// imglint.toml
    Config,
}

impl Schema {
    pub fn run(self) -> Result<Exit> {
        // Draft 7 is what TOML editors understand.
        let generator = schemars::generate::SchemaSettings::draft07().into_generator();
        let schema = match self.kind {
            FileKind::Rules => generator.into_root_schema_for::<RuleFile>(),
            FileKind::Config => generator.into_root_schema_for::<ConfigFile>(),
        };
        print_json(&schema).map(|()| Exit::Clean)
    }
}
