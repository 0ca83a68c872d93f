#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| imglint::fuzz::run("log", input));
