//! imglint beside a real `import`, on seeded packages that the C compiler builds.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::tools::{lacks, tool};
use crate::support::*;

const PACKAGES: u64 = 80;

/// How `__init__.py` comes to the module `_core`.
const SOURCES: [&str; 8] = [
    "from . import _core\n",
    "from .inner import thing\n",
    "import NAME._core as core\n",
    "from NAME import (\n    _base,  # first\n    _core,\n)\n",
    "try:\n    from . import _core\nexcept ImportError:\n    _core = None\n",
    "try:\n    from . import _core\nexcept ImportError as error:\n    raise RuntimeError from error\n",
    "def later():\n    from . import _core\n",
    "\"\"\"Use:\nimport NAME._core\n\"\"\"\n",
];

struct Builder<'a> {
    sandbox: &'a Sandbox,
    site: String,
    /// Such as `311`.
    tag: String,
}

impl Builder<'_> {
    /// Returns the library's path.
    fn compile(&self, file: &str, code: &str, flags: &[&str]) -> String {
        let output = self.sandbox.write(file, "");
        let source = self.sandbox.write("source.c", code);
        tool("cc", &[&["-shared", "-fPIC", "-nostdlib", "-o", &output, &source], flags].concat());
        output
    }

    fn library(&self, file: &str, soname: &str, function: &str, version: &str) -> String {
        let script = self.sandbox.write("versions", format!("{version} {{ global: *; }};"));
        let flags = [format!("-Wl,-soname,{soname}"), format!("-Wl,--version-script={script}")];
        self.compile(&format!("{file}/{soname}"), &format!("void {function}(void) {{}}"), &[&flags[0], &flags[1]])
    }

    fn module(&self, package: &str, name: &str, suffix: &str, call: &str, flags: &[&str]) {
        let code = format!(
            "void *PyModuleDef_Init(void *); void work(void);\n\
             static struct {{ long head[5]; const char *name; long rest[8]; }} definition = {{ {{ 1 }}, \"{name}\" }};\n\
             void *PyInit_{name}(void) {{ {call} return PyModuleDef_Init(&definition); }}"
        );
        self.compile(&format!("{}/{package}/{name}{suffix}", self.site), &code, flags);
    }

    fn package(&self, seed: u64) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        let name = format!("p{seed}");
        let folder = format!("{}/{name}", self.site);
        let soname = format!("lib{name}.so.1");
        let built_against = self.library("build", &soname, "work", "V2");
        let own_tag = format!(".cpython-{}-x86_64-linux-gnu.so", self.tag);
        let suffix = [&own_tag, &own_tag, ".abi3.so", ".so", ".cpython-38-x86_64-linux-gnu.so"][random.usize(..5)];
        let search = ["$ORIGIN/lib", "$ORIGIN/lib", "$ORIGIN/lib", "$ORIGIN/elsewhere"][random.usize(..4)];
        let kind = ["--enable-new-dtags", "--disable-new-dtags"][random.usize(..2)];
        self.module(&name, "_core", suffix, "work();", &[&built_against, &format!("-Wl,{kind},-rpath,{search}")]);
        self.module(&name, "_base", ".abi3.so", "", &[]);
        // The package's own copy, and one on LD_LIBRARY_PATH. Each may be absent, or lack the function or its version.
        for (place, chances) in [(format!("{folder}/lib"), 1..10), ("root/system".to_owned(), 0..4)] {
            match random.usize(chances) {
                0 | 1 => continue,
                2 if random.bool() => self.library(&place, &soname, "other", "V2"),
                2 => self.library(&place, &soname, "work", "V1"),
                _ => self.library(&place, &soname, "work", "V2"),
            };
        }
        self.sandbox
            .write(&format!("{folder}/__init__.py"), SOURCES[random.usize(..SOURCES.len())].replace("NAME", &name));
        self.sandbox.write(&format!("{folder}/inner.py"), "from . import _core\nthing = 1\n");
        name
    }
}

#[test]
fn the_packages_that_do_not_import_are_the_predicted_ones() {
    if lacks(&["cc", "python3"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let about = tool("python3", &["-c", "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"]);
    let (version, python) = about.trim().split_once(' ').unwrap();
    let site = format!("root/opt/venv/lib/python{version}/site-packages");
    let builder = Builder { sandbox: &sandbox, site, tag: version.replace('.', "") };
    let names: Vec<String> = (0..PACKAGES).map(|seed| builder.package(seed)).collect();

    let fails = |name: &&String| {
        let mut command = Command::new(python);
        command.args(["-SB", "-c", &format!("import {name}")]).env("PYTHONPATH", sandbox.path(&builder.site));
        Run::of(command.env("LD_LIBRARY_PATH", sandbox.path("root/system"))).code != 0
    };
    let real: BTreeSet<String> = names.iter().filter(fails).cloned().collect();
    assert!((10..names.len() - 10).contains(&real.len()), "{real:?}");

    let image = cuda_base().step("COPY root /").tree(&sandbox.path("root")).env("LD_LIBRARY_PATH", "/system");
    let image = image.lib("/opt/venv/bin/python", Lib::new("").exports("PyModuleDef_Init"));
    let predicted = image.lint(&[]).exits(1).image()["environments"][0]["unloadable"].take();
    assert_eq!(serde_json::from_value::<BTreeSet<String>>(predicted).unwrap(), real);
}
