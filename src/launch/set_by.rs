//! What gave a variable its value, where that is not the image's ENV.

use std::fmt;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SetBy {
    /// `--env` or `--env-file`.
    User,
    /// It is in the environment of a running process.
    Process,
    Pod,
    Mpirun,
    /// A line of a script. A script that is no file has a name such as `the start command`.
    Script {
        name: Rc<str>,
        line: usize,
    },
    /// A file that PAM reads.
    PamFile(Rc<str>),
}

impl SetBy {
    /// The file that it is in, if any.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::Script { name: file, .. } | Self::PamFile(file) => {
                Some(&**file).filter(|it| it.starts_with(['/', '.']))
            }
            Self::User | Self::Process | Self::Pod | Self::Mpirun => None,
        }
    }
}

impl fmt::Display for SetBy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => out.write_str("the launch's own setting"),
            Self::Process => out.write_str("the environment"),
            Self::Pod => out.write_str("the pod"),
            Self::Mpirun => out.write_str("mpirun"),
            Self::Script { name, line } => write!(out, "{name}:{line}"),
            Self::PamFile(file) => out.write_str(file),
        }
    }
}
