//! What `cargo fuzz` and the seeded property tests run. No input may panic, hang or break a stated property.

mod binary;
#[cfg(test)]
mod grammar;
#[cfg(test)]
mod real_shells;
#[cfg(test)]
mod seeded;
mod text;

type Check = fn(&[u8]);

/// Each has a target in `fuzz/`, and its seeds and past finds in `testdata/fuzz/`.
const TARGETS: [(&str, Check); 12] = [
    ("elf", binary::elf),
    ("ld_cache", binary::ld_cache),
    ("layer", binary::layer),
    ("contents_table", binary::contents_table),
    ("sif", binary::sif),
    ("pci", binary::pci),
    ("image_config", text::image_config),
    ("shell", text::shell),
    ("policy", text::policy),
    ("pod", text::pod),
    ("excerpt", text::excerpt),
    ("log", text::log),
];

/// Runs one target on one input.
pub fn run(target: &str, input: &[u8]) {
    TARGETS.iter().find(|(name, _)| *name == target).expect("a known target").1(input);
}
