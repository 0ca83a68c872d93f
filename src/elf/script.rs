//! Telling a shell script by its first line.

use super::needles::NEEDLES;
use crate::base::path;

pub fn is_shell(program: &str) -> bool {
    NEEDLES.shells.iter().any(|shell| shell == path::file_name(program))
}

/// By its `#!` line, which may go through `env`.
pub fn is_shell_script(start: &[u8]) -> bool {
    let line = start.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next());
    String::from_utf8_lossy(line.unwrap_or_default()).split_whitespace().take(3).any(is_shell)
}
