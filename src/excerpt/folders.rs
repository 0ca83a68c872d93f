//! The folders that a library was configured with, which are among its strings.

const LONGEST: usize = 512;
const MOST: usize = 2000;

/// In the file's order, one to a line. Each starts with `/` or with a name such as `${prefix}`.
pub fn cut(bytes: &[u8]) -> String {
    let is_folder = |text: &&str| {
        (2..=LONGEST).contains(&text.len())
            && (text.starts_with('/') || text.starts_with("${"))
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-+.@~${}".contains(&byte))
            && ![".c", ".h", ".inl"].iter().any(|source| text.ends_with(source))
    };
    let strings = bytes.split(|byte| *byte == 0).filter_map(|run| str::from_utf8(run).ok());
    strings.filter(is_folder).take(MOST).collect::<Vec<_>>().join("\n")
}
