//! A value that a library takes from the environment or from a config file.

#[derive(Clone, Debug)]
pub struct Setting {
    pub value: String,
    /// `None` when it is from the environment.
    pub line: Option<ConfigLine>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigLine {
    pub file: String,
    pub number: usize,
    pub name: String,
    pub value: String,
}

impl ConfigLine {
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.number)
    }
}

/// The variables that a library sees. One that was opened by NCCL also sees those of NCCL's config files.
pub trait Settings {
    /// Raises a doubt if it is not sure.
    fn value(&self, name: &str) -> Option<&str>;
}
