//! The text formats, each with the models that use it.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use crate::assess::assess;
use crate::base::text::from_name;
use crate::elf::Binary;
use crate::excerpt::{Excerpt, Statement};
use crate::image::Config;
use crate::input::Input;
use crate::launch::{Launch, read_apptainer, read_enroot};
use crate::lint::{Linter, RunOptions, image_report};
use crate::mount::{Invoked, MountedImage, Scenario};
use crate::policy::{RuleSources, Rules};
use crate::render::text;
use crate::report::Report;
use crate::rootfs::{Change, FileBody, Overlay, Ownership, User};
use crate::target::CacheState;
use crate::workload::Manifests;

/// A small image with NCCL, the EFA stack, torch, UCC and an entrypoint.
const IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/fuzz/image.tar");

struct Fixture {
    linter: Linter,
    input: Input,
    folder: TempDir,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let rules = RuleSources { targets: vec!["aws-efa".into()], ..RuleSources::default() };
    let options = RunOptions { rules, cache_folder: Some(folder.path().into()), ..RunOptions::default() };
    let linter = Linter::new(options).expect("the built-in rules");
    Fixture { input: linter.open(IMAGE).expect("the fixture"), linter, folder }
});

fn with_file(path: &str, body: FileBody, work: impl Fn(&Linter, Invoked)) {
    let Fixture { linter, input, .. } = &*FIXTURE;
    let changed = |invoked: &Invoked| {
        let (mut invoked, files) = (invoked.clone(), &invoked.view.files);
        let mut overlay = Overlay::new(Arc::clone(&files.tree), "the input");
        if let Some(real) = files.real_destination(path).filter(|real| real != "/") {
            overlay.set(&real, Change::File { body: body.clone(), owner: Ownership::root(0o755) });
        }
        invoked.view.files = files.with_tree(Arc::new(overlay));
        work(linter, invoked);
        Ok(())
    };
    linter.examine(input.images()[0], changed).expect("the fixture can be read");
}

/// The first line is a file's path, and the rest its content. No control character of it reaches the terminal.
pub fn image_config(input: &[u8]) {
    let Some(end) = memchr::memchr(b'\n', input).filter(|end| input.starts_with(b"/") && *end < 200) else { return };
    with_file(&from_name(&input[..end]), FileBody::plain(input[end + 1..].to_vec()), |linter, invoked| {
        let assessment = assess(&linter.rules.policy, &invoked, &linter.rules.places[0], 1);
        let mut report = Report::empty();
        User::resolve("app:app", &invoked.view.files);
        read_enroot(&invoked.view.files, &mut Config::clone(&invoked.view.config));
        read_apptainer(&assessment.mounted, &mut Config::clone(&invoked.view.config));
        report.images.push(image_report(&linter.rules, "image", &assessment, &mut BTreeSet::new()));
        let text = text(&report, &Default::default());
        assert!(!text.contains(|c: char| c.is_control() && !['\n', '\x1b'].contains(&c)), "{text:?}");
    });
}

/// The input is the entrypoint. However it goes, there is a launch to judge.
pub fn shell(input: &[u8]) {
    let body = FileBody { bytes: input.into(), binary: Binary::Script { for_shell: true } };
    with_file("/entrypoint.sh", body, |linter, invoked| {
        let mounted = MountedImage::new(
            &invoked.view,
            Scenario { cache: CacheState::Shipped, ..invoked.at(&linter.rules.places[0]) },
            None,
        );
        assert!(Launch::direct(&mounted).routes(&mounted).len() > 1);
    });
}

/// The input is tried as a rule file and as `imglint.toml`.
pub fn policy(input: &[u8]) {
    let file = tempfile::NamedTempFile::new_in(FIXTURE.folder.path()).expect("a temporary file");
    std::fs::write(&file, input).expect("room for it");
    let file = file.path().to_owned();
    let as_rules = RuleSources { rules: vec![file.clone()], ..RuleSources::default() };
    drop(Rules::load(&as_rules));
    // A config file names other files, and the fuzzer is kept to its own folder.
    if !input.iter().any(|byte| b"/\\".contains(byte)) {
        drop(Rules::load(&RuleSources { config: Some(file), ..RuleSources::default() }));
    }
}

/// Every container has a line to point at.
pub fn pod(input: &[u8]) {
    let mut manifests = Manifests::default();
    if manifests.read("input", input).is_ok() {
        for container in manifests.workloads().flatten().flat_map(|(_, containers)| containers) {
            assert!(manifests.line(&container.image_at).1 > 0);
            FIXTURE.linter.schedule(container);
        }
    }
}

/// An excerpt is read back whole.
pub fn excerpt(input: &[u8]) {
    let source = Excerpt::Source.cut(input);
    assert!(source.lines().all(|line| Statement::parse(line).is_some()), "{source:?}");
    let record = Excerpt::CondaRecord.cut(input);
    assert_eq!(Excerpt::CondaRecord.cut(record.as_bytes()), record);
    assert!(Excerpt::Record.cut(input).lines().all(|line| !line.contains(',')));
    assert!(Excerpt::Metadata.cut(input).lines().all(|line| line.contains(':')));
}

pub fn log(input: &[u8]) {
    if let Ok(log) = crate::log::read(input) {
        serde_json::to_string(&crate::lint::lint_log(&FIXTURE.linter, "log", &log, None).expect("it reads no image"))
            .expect("JSON");
    }
}
