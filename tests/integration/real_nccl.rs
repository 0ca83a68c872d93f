//! imglint beside NVIDIA's own build of NCCL. `IMGLINT_TEST_NCCL` names the folder with its `libnccl.so.2`.

use std::process::Command;

use crate::project::in_project;
use crate::support::tools::{lacks, skip, tool};
use crate::support::*;

/// What `ncclCommInitRank` calls up to its choice of a network, as far as the release has it.
const STEPS: [&str; 4] =
    ["_Z7initEnvv", "_Z11ncclInitEnvv", "_ZL17envConfigOverrideP8ncclComm", "_Z11ncclNetInitP8ncclComm"];

/// The plugin folders on `LD_LIBRARY_PATH`, a setting in which `@` is their parent, and the outcome.
const CASES: [(&str, &str, &str); 16] = [
    ("", "", "builtin"),
    ("default", "", "plugin"),
    ("vendor", "", "builtin"),
    ("vendor", "NCCL_NET_PLUGIN=acme", "plugin"),
    ("vendor", "NCCL_NET_PLUGIN=libnccl-net-acme.so", "plugin"),
    ("vendor", "NCCL_NET_PLUGIN=absent,acme", "plugin"),
    ("vendor", "NCCL_CONF_FILE=@/nccl.conf", "plugin"),
    ("", "NCCL_NET_PLUGIN=acme", "builtin"),
    ("", "NCCL_NET_PLUGIN=@/vendor/libnccl-net-acme.so", "plugin"),
    ("default", "NCCL_NET_PLUGIN=none", "builtin"),
    ("default", "NCCL_NET=Socket", "builtin"),
    ("default", "NCCL_NET=aCME", "plugin"),
    ("default", "NCCL_NET=efa", "fails"),
    ("old default", "", "builtin"),
    ("broken default", "", "builtin"),
    ("broken vendor", "NCCL_NET=Acme", "fails"),
];

fn build_plugins(sandbox: &Sandbox) -> String {
    let build = |file: &str, abi: u32, more: &[&str]| {
        let output = sandbox.write(&format!("plugins/{file}"), "");
        let table = format!("-DTABLE=ncclNetPlugin_v{abi}");
        tool(
            "cc",
            &[&["-shared", "-fPIC", &table, "-o", &output, &in_project("testdata/nccl/plugin.c")], more].concat(),
        );
        output
    };
    build("default/libnccl-net.so", 8, &[]);
    build("vendor/libnccl-net-acme.so", 8, &[]);
    build("old/libnccl-net.so", 4, &[]);
    let dependency = build("off-path/libfabric.so.1", 0, &["-Wl,-soname,libunfindable.so.1"]);
    build("broken/libnccl-net.so", 8, &["-Wl,--no-as-needed", &dependency]);
    sandbox.write("plugins/nccl.conf", "NCCL_NET_PLUGIN=acme\n");
    sandbox.path("plugins").display().to_string()
}

#[test]
fn the_real_nccl_chooses_the_network_that_was_predicted() {
    let Ok(nccl) = std::env::var("IMGLINT_TEST_NCCL") else {
        skip("IMGLINT_TEST_NCCL");
        return;
    };
    if lacks(&["cc", "nm"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let plugins = build_plugins(&sandbox);
    let chooser = sandbox.path("choose").display().to_string();
    tool("cc", &["-o", &chooser, &in_project("testdata/nccl/choose_network.c"), "-ldl"]);
    let symbols = tool("nm", &["--defined-only", &format!("{nccl}/libnccl.so.2")]);
    let offset = |step: &str| symbols.lines().find(|line| line.ends_with(&format!(" {step}")))?.split(' ').next();
    let offsets: Vec<&str> = STEPS.into_iter().filter_map(offset).collect();
    let image = sandbox.add(&Image::empty().step("").folder("/usr/lib", 0o755));

    for (folders, setting, expected) in CASES {
        let folders = folders.split_whitespace().map(|folder| format!(":{plugins}/{folder}"));
        let search_path = format!("LD_LIBRARY_PATH={nccl}{}", folders.collect::<String>());
        let settings = [search_path, setting.replace('@', &plugins), "NCCL_SOCKET_IFNAME=lo".into()];
        let settings = || settings.iter().filter(|it| !it.is_empty());

        let mut command = Command::new(&chooser);
        command.args(&offsets).env_clear().envs(settings().filter_map(|it| it.split_once('=')));
        let real = Run::of(command.envs([("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "ALL")]));
        let network = real.stdout.lines().find_map(|line| line.split_once("Assigned NET plugin ")?.1.split(' ').next());
        let outcome = match (real.code, network) {
            (0, Some("Acme")) => "plugin",
            (0, Some("Socket" | "IB")) => "builtin",
            (1, None) => "fails",
            _ => panic!("{setting}: exit {}\n{}{}", real.code, real.stdout, real.stderr),
        };

        let mounts = [&nccl, &plugins].map(|folder| format!("--mount={folder}:{folder}"));
        let options: Vec<String> = settings().map(|it| format!("--env={it}")).chain(mounts).collect();
        let predicted = sandbox.lint(&image, &options.iter().map(String::as_str).collect::<Vec<_>>()).stack("system");
        assert_eq!([outcome, predicted["outcome"].as_str().unwrap()], [expected; 2], "{options:?}\n{}", real.stdout);
    }
}
