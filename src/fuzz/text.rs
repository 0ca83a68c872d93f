//! The text formats, each with the models that use it.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use crate::base::text::from_name;
use crate::elf::Binary;
use crate::launch::{Launch, read_apptainer, read_enroot};
use crate::lint::{CacheOptions, LintOptions, Linter, PolicyOptions};
use crate::mount::{MountedImage, Subject};
use crate::policy::Rules;
use crate::render::text;
use crate::report::{ImageReport, Report};
use crate::rootfs::{Change, FileBody, Overlay, Ownership, User};
use crate::source::Source;
use crate::target::CacheState;
use crate::workload::Manifests;

/// A small image with NCCL, the EFA stack, torch, UCC and an entrypoint.
const IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/fuzz/image.tar");

struct Fixture {
    linter: Linter,
    source: Source,
    folder: TempDir,
}

static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let options = LintOptions {
        targets: vec!["aws-efa".into()],
        cache: CacheOptions { cache_dir: Some(folder.path().into()) },
        policy: PolicyOptions { no_config: true, ..PolicyOptions::default() },
        ..LintOptions::default()
    };
    let linter = Linter::new(&options).expect("the built-in rules");
    Fixture { source: linter.open(IMAGE).expect("the fixture"), linter, folder }
});

fn with_file(path: &str, body: FileBody, work: impl Fn(&Linter, Subject)) {
    let Fixture { linter, source, .. } = &*FIXTURE;
    let changed = |subject: &Subject| {
        let (mut subject, files) = (subject.clone(), &subject.ground.files);
        let mut overlay = Overlay::new(Arc::clone(&files.tree), "the input");
        if let Some(real) = files.real_destination(path).filter(|real| real != "/") {
            overlay.set(&real, Change::File { body: body.clone(), owner: Ownership::root(0o755) });
        }
        subject.ground.files = files.with_tree(Arc::new(overlay));
        work(linter, subject);
        Ok(())
    };
    linter.examine(source, &source.images[0], changed).expect("the fixture can be read");
}

/// The first line is a file's path, and the rest its content. No control character of it reaches the terminal.
pub fn image_config(input: &[u8]) {
    let Some(end) = memchr::memchr(b'\n', input).filter(|end| input.starts_with(b"/") && *end < 200) else { return };
    with_file(&from_name(&input[..end]), FileBody::plain(input[end + 1..].to_vec()), |linter, subject| {
        let assessment = linter.judge(&subject, &linter.rules.places[0], 1);
        let mut report = Report::empty();
        User::resolve("app:app", &subject.ground.files);
        read_enroot(&subject.ground.files, &mut subject.image.config.clone());
        read_apptainer(&assessment.mounted, &mut subject.image.config.clone());
        report.images.push(ImageReport::new(linter, "image", &subject, &assessment, &mut BTreeSet::new()));
        let text = text(&report, &Default::default());
        assert!(!text.contains(|c: char| c.is_control() && !['\n', '\x1b'].contains(&c)), "{text:?}");
    });
}

/// The input is the entrypoint. However it goes, there is a launch to judge.
pub fn shell(input: &[u8]) {
    let body = FileBody { bytes: input.into(), binary: Binary::Script { for_shell: true } };
    with_file("/entrypoint.sh", body, |linter, subject| {
        let mounted = MountedImage::new(&subject.ground, &linter.rules.places[0], CacheState::Shipped, None);
        assert!(Launch::direct(&mounted, &subject.env).routes(&mounted, &subject.image.config, &subject.env).len() > 1);
    });
}

/// The input is tried as a rule file and as `imglint.toml`.
pub fn policy(input: &[u8]) {
    let file = tempfile::NamedTempFile::new_in(FIXTURE.folder.path()).expect("a temporary file");
    std::fs::write(&file, input).expect("room for it");
    let file = file.path().to_owned();
    let as_rules = PolicyOptions { rules: vec![file.clone()], config: None, no_config: true };
    drop(Rules::load(&as_rules, &[]));
    // A config file names other files, and the fuzzer is kept to its own folder.
    if !input.iter().any(|byte| b"/\\".contains(byte)) {
        drop(Rules::load(&PolicyOptions { config: Some(file), ..PolicyOptions::default() }, &[]));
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
