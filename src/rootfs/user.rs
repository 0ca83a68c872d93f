//! Who a process runs as, and what that user may do.

use super::tree::Ownership;

const STRANGER: u32 = 1_000_650_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub groups: Vec<u32>,
    /// These three are from the passwd entry, if there is one.
    pub name: Option<String>,
    pub home: Option<String>,
    pub shell: Option<String>,
}

impl User {
    pub const READ: u32 = 4;
    pub const WRITE: u32 = 2;
    pub const SEARCH: u32 = 1;

    pub fn root() -> Self {
        Self { uid: 0, groups: vec![0], name: None, home: None, shell: None }
    }

    /// An account that owns nothing in the image, as on a cluster that assigns its own ids.
    pub fn stranger() -> Self {
        Self { uid: STRANGER, groups: Vec::new(), ..Self::root() }
    }

    pub fn is_stranger(&self) -> bool {
        self.uid == STRANGER
    }

    pub fn login_shell(&self) -> &str {
        self.shell.as_deref().filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh")
    }

    pub fn may(&self, access: u32, owner: Ownership) -> bool {
        let shift = if owner.uid == self.uid { 6 } else { 3 * u32::from(self.groups.contains(&owner.gid)) };
        self.uid == 0 || owner.mode >> shift & access != 0
    }
}
