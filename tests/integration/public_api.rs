//! The library as its first release offered it. This file must keep compiling unchanged.

use std::fmt::Debug;
use std::process::ExitCode;

use imglint::{Error, Evidence, Finding, ImageReport, Library, Linter, Options, Outcome, Report, Severity, Stack};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::project::{SAMPLE, in_project};
use crate::support::*;

fn is_shareable<T: Send + Sync + Unpin + 'static>() {}
fn is_data<T: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + Unpin>() {}
fn is_comparable<T: Eq>() {}
fn is_ordered<T: Copy + Ord + schemars::JsonSchema>() {}

#[test]
fn every_public_item_is_there_with_its_traits() {
    let _: [fn(); 13] = [
        is_shareable::<Linter>,
        is_shareable::<Options>,
        is_shareable::<Error>,
        is_data::<Report>,
        is_data::<ImageReport>,
        is_data::<Stack>,
        is_data::<Library>,
        is_data::<Outcome>,
        is_data::<Finding>,
        is_data::<Evidence>,
        is_data::<Severity>,
        is_comparable::<(Library, Outcome, Evidence)>,
        is_ordered::<Severity>,
    ];
    let _: fn() -> ExitCode = imglint::run_cli;

    let sandbox = Sandbox::new();
    let config = sandbox.write("own.toml", "[severity]\nnccl-plugin-unreachable = 'warning'\n");
    let options = Options::new().target("aws-efa").pin("nccl==2.29.7").platform("linux/amd64").config(config);
    let linter = Linter::new(&options.cache_dir(sandbox.path("cache")).clone()).unwrap();
    let Report { schema, images, .. } = linter.lint(&in_project(SAMPLE)).unwrap();
    let ImageReport { reference, digest, platform, target, stacks, findings, .. } = &images[0];
    assert!(schema == 1 && reference.ends_with(SAMPLE) && digest.starts_with("sha256:"));
    assert_eq!([platform, target], ["linux/amd64", "aws-efa"]);

    let Stack { name, nccl, outcome, plugin, .. } = &stacks[0];
    let Library { version, path, component, .. } = nccl.as_ref().unwrap();
    assert_eq!((name.as_str(), *outcome, plugin), ("system", Outcome::Builtin, &None));
    assert_eq!((version.as_deref(), component.as_deref()), (Some("2.29.7"), Some("nccl")));
    assert!(path.starts_with(LIB) && ![Outcome::Plugin, Outcome::Fails, Outcome::Unknown].contains(outcome));

    let Finding { rule, severity, message, unknown, stacks, path, evidence, .. } = &findings[0];
    let Evidence { label, text, .. } = &evidence[1];
    assert_eq!((rule.as_str(), *severity, *unknown), ("nccl-plugin-unreachable", Severity::Warning, false));
    assert!(message.contains("TCP") && *stacks == ["system"] && path.is_some());
    assert!(label.as_deref() == Some("LD_LIBRARY_PATH") && text.contains("/usr/local/nvidia/lib"));
    assert!(linter.dockerfile_patch(&in_project(SAMPLE)).unwrap().contains("ENV LD_LIBRARY_PATH="));

    let error: Box<dyn std::error::Error> = linter.lint("/no/such.tar").unwrap_err().into();
    assert_eq!(error.to_string().lines().count(), 2, "the cause, and what to try: {error}");
    assert!(Linter::new(&Options::default().target("efa")).is_err());
}
