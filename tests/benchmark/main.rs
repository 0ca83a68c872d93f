//! Measures imglint on an image with the real torch, in one run. docs/performance.md gives the method.
//!
//! `cargo bench -- PART...` runs only those parts, after the lint that the others are compared with.

// It shares the tests' fixtures, and needs only a few of them.
#[allow(dead_code, unused_imports)]
#[path = "../integration/support/mod.rs"]
mod support;

mod environments;
mod layers;
mod lint;
mod log;
mod measure;
mod registry;
mod scanners;
mod sizes;
mod squashfs;
mod store;
mod torch_image;
mod variants;
mod webhook;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;

use support::tools::{Registry, tool};
use support::{Layout, Sandbox};

pub struct Bench {
    pub layout: Layout,
    /// As imglint names it.
    pub image: String,
    /// Largest first.
    pub blobs: Vec<PathBuf>,
    pub bytes: f64,
    registry: OnceLock<Registry>,
    pub sandbox: Sandbox,
}

pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
    None,
}

pub type Figure = (String, f64, Goal);
/// It is given the seconds of a cold lint.
type Part = fn(&Bench, f64) -> Vec<Figure>;

impl Bench {
    /// Into a folder beside the layout, which the caller removes.
    pub fn unpack(&self) -> PathBuf {
        let root = self.layout.0.with_file_name("unpacked");
        std::fs::create_dir_all(&root).unwrap();
        for layer in self.layout.image("torch").0["layers"].as_array().unwrap() {
            tool(
                "tar",
                &["-I", "igzip", "-xf", self.layout.path_of(layer).to_str().unwrap(), "-C", root.to_str().unwrap()],
            );
        }
        root
    }

    /// It has the image as `base:v1`.
    pub fn registry(&self) -> &Registry {
        self.registry.get_or_init(|| {
            let registry = Registry::start(&self.sandbox.path("registry"), "");
            registry.push(&self.image, "base:v1", &[]);
            registry
        })
    }
}

fn main() -> ExitCode {
    let layout = torch_image::build(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("benchmark"));
    let blobs = layers::blobs(&layout, "torch");
    let bytes = blobs.iter().map(|blob| blob.metadata().unwrap().len() as f64).sum();
    println!(
        "{:.2} GB of gzip in {} layers, {} cores",
        bytes / 1e9,
        blobs.len(),
        std::thread::available_parallelism().unwrap()
    );
    let image = format!("oci:{}:torch", layout.0.display());
    let bench = Bench { layout, image, blobs, bytes, sandbox: Sandbox::new(), registry: OnceLock::new() };

    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, Part); 18] = [
        ("vllm", environments::vllm),
        ("twenty", environments::twenty),
        ("scanners", scanners::run),
        ("store", store::run),
        ("no-sha", variants::without_sha),
        ("zstd", variants::zstd),
        ("rebuild", variants::rebuild),
        ("fetched", variants::fetched),
        ("partial", variants::partial),
        ("far", registry::far),
        ("fix", registry::fix),
        ("publish", registry::publish),
        ("scan", registry::scan),
        ("webhook", webhook::run),
        ("squashfs", squashfs::run),
        ("log", log::run),
        ("files", sizes::files),
        ("bytes", sizes::bytes),
    ];
    let (cold, mut figures) = lint::run(&bench);
    for (_, part) in parts.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name)) {
        figures.extend(part(&bench, cold));
    }
    let mut missed = false;
    println!();
    for (name, figure, goal) in figures {
        let (words, is_met) = match goal {
            Goal::AtMost(most) => (format!("at most {most}"), figure <= most),
            Goal::AtLeast(least) => (format!("at least {least}"), figure >= least),
            Goal::None => (String::new(), true),
        };
        println!("{name:48} {figure:10.3}   {words} {}", if is_met { "" } else { "MISSED" });
        missed |= !is_met;
    }
    ExitCode::from(u8::from(missed))
}
