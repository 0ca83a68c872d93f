//! What the search for each tool shares.

use crate::base::version::Version;
use crate::inventory::PythonEnv;
use crate::python::Packages;
use crate::rootfs::Files;
use crate::stack::Stack;

/// The environment that a compiler runs in.
#[derive(Clone, Copy)]
pub struct Workshop<'a> {
    pub stack: &'a Stack,
    pub python: &'a PythonEnv,
    pub packages: &'a Packages,
}

/// A variable and a value.
pub type Setting = (String, String);

#[derive(Default)]
pub struct Missing {
    /// Such as `a C compiler`.
    pub what: String,
    /// Where it was looked for.
    pub search: String,
    pub debian_package: Option<String>,
    pub mended_by: Option<Setting>,
}

impl Missing {
    pub fn new(what: &str, search: impl Into<String>) -> Self {
        Self { what: what.to_owned(), search: search.into(), ..Self::default() }
    }

    pub fn in_debian(self, package: &str) -> Self {
        Self { debian_package: Some(package.to_owned()), ..self }
    }
}

/// One of CUDA's compilers.
pub struct CudaTool {
    pub path: String,
    /// The variable that chooses another.
    pub variable: Option<&'static str>,
}

impl<'a> Workshop<'a> {
    /// `None` for an environment that has no Python to run a compiler.
    pub fn of(stack: &'a Stack, packages: &'a Packages) -> Option<Self> {
        let python = stack.python.as_deref().filter(|python| python.interpreter.is_some())?;
        Some(Self { stack, python, packages })
    }

    pub fn files(&self) -> &'a Files {
        self.stack.files()
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.stack.env.read(name, &self.files().doubts).filter(|value| !value.is_empty())
    }

    /// A relative pattern is below site-packages.
    pub fn matching(&self, pattern: &str) -> Vec<String> {
        if pattern.starts_with('/') {
            return self.files().glob(pattern);
        }
        self.packages.sites.iter().flat_map(|site| self.files().glob(&format!("{site}/{pattern}"))).collect()
    }

    pub fn first_installed(&self, names: &'a [String]) -> Option<&'a String> {
        names.iter().find(|name| self.packages.version_of(name).is_some())
    }

    pub fn version_of(&self, package: &str) -> Option<Version> {
        Version::parse(self.packages.version_of(package)?)
    }
}
