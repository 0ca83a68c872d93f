//! Tests that go through the real binary. They share one crate, because each more costs a link.

mod cache;
mod ci_formats;
mod fix;
mod fix_output;
mod hosts;
mod layers;
mod oddities;
mod pods;
mod policy;
mod project;
mod publish;
mod real_cluster;
mod real_loader;
mod real_tools;
mod registry;
mod reports;
mod roots;
mod rule_book;
mod scan;
mod serve;
mod shell;
mod sources;
mod stacks;
mod support;
