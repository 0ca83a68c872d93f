#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| imglint::fuzz::run("contents_table", input));
