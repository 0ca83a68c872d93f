//! Who a process runs as, worked out from `USER` as runtimes do.

use super::files::Files;
use crate::index::Ownership;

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

    /// `user[:group]`, each a name or a number. `None` when a name is not in the image.
    pub fn resolve(spec: &str, files: &Files) -> Option<Self> {
        let table = |file: &str| -> Vec<Vec<String>> {
            files
                .text(file)
                .unwrap_or_default()
                .lines()
                .map(|line| line.trim().split(':').map(str::to_owned).collect())
                .filter(|fields: &Vec<_>| fields.len() >= 4)
                .collect()
        };
        let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
        let number = if user.is_empty() || user == "root" { Some(0) } else { user.parse().ok() };
        let account = table("/etc/passwd")
            .into_iter()
            .find(|fields| number.map_or(fields[0] == user, |uid: u32| fields[2].parse() == Ok(uid)));
        let uid = number.or_else(|| account.as_ref()?[2].parse().ok())?;
        let known_groups = table("/etc/group");
        let groups = if group.is_empty() {
            let is_member = |fields: &&Vec<String>| {
                account.as_ref().is_some_and(|account| fields[3].split(',').any(|member| member == account[0]))
            };
            let primary = account.as_ref().and_then(|fields| fields[3].parse().ok()).unwrap_or(0);
            known_groups.iter().filter(is_member).filter_map(|fields| fields[2].parse().ok()).chain([primary]).collect()
        } else {
            vec![
                group
                    .parse()
                    .ok()
                    .or_else(|| known_groups.iter().find(|fields| fields[0] == group)?[2].parse().ok())?,
            ]
        };
        let field = |at: usize| account.as_ref()?.get(at).cloned();
        Some(Self { uid, groups, name: field(0), home: field(5), shell: field(6) })
    }

    pub fn may(&self, access: u32, owner: Ownership) -> bool {
        let shift = if owner.uid == self.uid { 6 } else { 3 * u32::from(self.groups.contains(&owner.gid)) };
        self.uid == 0 || owner.mode >> shift & access != 0
    }
}
