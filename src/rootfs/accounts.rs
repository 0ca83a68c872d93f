//! Working out a user from `USER` and the image's `/etc/passwd`, as runtimes do.

use super::files::Files;
use super::user::User;

impl User {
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
}
