//! Open MPI's folders (`opal/mca/installdirs`) and its parameters (`opal/mca/base/mca_base_var.c`).

use super::gap::from_environment;
use crate::base::path;
use crate::excerpt::Excerpt;
use crate::launch::{ConfigLine, Setting, Settings};
use crate::stack::Stack;

pub const PREFIX_VARIABLE: &str = "OPAL_PREFIX";
const VARIABLE_START: &str = "OMPI_MCA_";

pub struct Mca {
    /// The variable's value, or else the folder that it was built for.
    pub prefix: String,
    component_folders: Vec<String>,
    /// These beat the environment.
    overrides: Vec<ConfigLine>,
    /// The system's, then the user's. A later one wins.
    lines: Vec<ConfigLine>,
}

impl Mca {
    /// `library` is the real path of libopen-pal, whose strings are the folders that it was configured with.
    pub fn of(stack: &Stack, library: &str) -> Option<Self> {
        let files = stack.files();
        let strings = files.excerpt(library, Excerpt::Folders)?;
        let strings: Vec<&str> = strings.lines().collect();
        let programs = strings.iter().position(|it| it.starts_with("${") && it.ends_with("prefix}/bin"));
        let built_for = programs.and_then(|end| strings[..end].iter().rfind(|it| it.starts_with('/')));
        let Some(prefix) = stack.value(PREFIX_VARIABLE).filter(|it| !it.is_empty()).or(built_for.copied()) else {
            files.doubt(format!("{library} does not say which folder it was built for"));
            return None;
        };
        let expanded = |it: &&str| it.replace("${exec_prefix}", prefix).replace("${prefix}", prefix);
        let configured = |variable: &str, is_it: &dyn Fn(&str) -> bool| match stack.value(variable) {
            Some(folder) => vec![folder.to_owned()],
            None => strings.iter().filter(|it| is_it(it)).map(expanded).collect(),
        };
        let below = strings.iter().find_map(|it| it.strip_prefix("${libdir}/")).unwrap_or("openmpi");
        let libraries = configured("OPAL_LIBDIR", &|it| it.ends_with("/lib") || it.ends_with("/lib64"));
        let mut folders = libraries.iter().map(|it| path::join(it, below));
        let own = stack.value("OPAL_PKGLIBDIR").map(str::to_owned).or_else(|| folders.find(|it| files.is_folder(it)));
        let settings = configured("OPAL_SYSCONFDIR", &|it| it.ends_with("/etc") || it.ends_with("/etc/openmpi"));
        let read = |file: String| parse(&file, &files.text(&file).unwrap_or_default());
        let in_settings = |name: &str| settings.iter().flat_map(|it| read(path::join(it, name))).collect::<Vec<_>>();
        let home = stack.env.get("HOME").map(|home| path::join(home, ".openmpi"));
        let of_user = home.iter().flat_map(|home| read(path::join(home, "mca-params.conf")));
        let mut mca = Self {
            prefix: prefix.to_owned(),
            component_folders: vec![own.unwrap_or_else(|| format!("{prefix}/lib/{below}"))],
            overrides: in_settings("openmpi-mca-params-override.conf"),
            lines: in_settings("openmpi-mca-params.conf").into_iter().chain(of_user).collect(),
        };
        match ["mca_base_component_path", "mca_component_path"].iter().find_map(|it| mca.parameter(stack, it)) {
            Some((_, list)) => mca.component_folders = list.value.split(':').map(str::to_owned).collect(),
            None => mca.component_folders.extend(home.map(|home| path::join(&home, "components"))),
        }
        Some(mca)
    }

    /// With the name that it has where it is set.
    pub fn parameter(&self, stack: &Stack, name: &str) -> Option<(String, Setting)> {
        let among = |lines: &[ConfigLine]| {
            let line = lines.iter().rfind(|line| line.name == name)?;
            Some((name.to_owned(), Setting { value: line.value.clone(), line: Some(line.clone()) }))
        };
        let of_variable = || from_environment(stack, &format!("{VARIABLE_START}{name}"));
        among(&self.overrides).or_else(of_variable).or_else(|| among(&self.lines))
    }

    pub fn is_on(&self, stack: &Stack, name: &str) -> bool {
        self.parameter(stack, name).is_some_and(|(_, it)| is_true(&it.value))
    }

    /// The components that a framework's list asks for. A list that starts with `^` asks for none.
    pub fn asked_for(&self, stack: &Stack, framework: &str) -> Vec<String> {
        let list = self.parameter(stack, framework).map(|(_, it)| it.value).filter(|it| !it.starts_with('^'));
        list.iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty()).map(str::to_owned).collect()
    }

    pub fn allows(&self, stack: &Stack, framework: &str, component: &str) -> bool {
        self.parameter(stack, framework).filter(|(_, it)| !it.value.is_empty()).is_none_or(|(_, list)| {
            list.value.trim_start_matches('^').split(',').any(|it| it == component) != list.value.starts_with('^')
        })
    }

    /// In the first folder that has it, or else where it should be.
    pub fn file_of(&self, stack: &Stack, framework: &str, component: &str) -> String {
        let name = format!("mca_{framework}_{component}.so");
        let files: Vec<String> = self.component_folders.iter().map(|folder| path::join(folder, &name)).collect();
        files.iter().find(|file| stack.files().exists(file)).or(files.first()).cloned().unwrap_or(name)
    }
}

pub fn is_true(value: &str) -> bool {
    let value = value.trim();
    value.parse::<i64>().map_or(["true", "t", "enabled", "yes", "y"].contains(&value), |number| number != 0)
}

fn parse(file: &str, text: &str) -> Vec<ConfigLine> {
    let entry = |(at, line): (usize, &str)| {
        let (name, value) = line.split_once('=').filter(|_| !line.trim_start().starts_with('#'))?;
        let [name, value] = [name, value].map(|it| it.trim_ascii().to_owned());
        Some(ConfigLine { file: file.to_owned(), number: at + 1, name, value })
    };
    text.split('\n').enumerate().filter_map(entry).collect()
}
