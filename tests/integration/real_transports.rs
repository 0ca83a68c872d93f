//! imglint beside the real UCX, Open MPI and NIXL. `IMGLINT_TEST_TRANSPORTS` names the folder that `.ci/run` fills.

use std::fs;
use std::process::Command;

use crate::support::tools::{skip, tool};
use crate::support::*;

/// A copy of one installation, which is thereby not where it was built for.
fn moved(sandbox: &Sandbox, name: &str) -> Option<(String, String)> {
    let Ok(folder) = std::env::var("IMGLINT_TEST_TRANSPORTS") else {
        skip("IMGLINT_TEST_TRANSPORTS");
        return None;
    };
    let (home, copy) = (format!("{folder}/{name}"), sandbox.path(name).display().to_string());
    tool("cp", &["-a", &home, &copy]);
    Some((home, copy))
}

fn really(program: &str, arguments: &[&str], settings: &[String]) -> String {
    let mut command = Command::new(program);
    let run = Run::of(command.args(arguments).env_clear().envs(settings.iter().filter_map(|it| it.split_once('='))));
    run.stdout + &run.stderr
}

/// This machine's cell for InfiniBand, with these settings.
fn predicted(sandbox: &Sandbox, component: &str, settings: &[String]) -> String {
    let options: Vec<String> = settings.iter().map(|it| format!("--env={it}")).collect();
    let run = sandbox.lint("/", &options.iter().map(String::as_str).collect::<Vec<_>>());
    let rows = run.image()["transports"].take();
    let row = rows.as_array().unwrap().iter().find(|row| row["component"] == component).expect(&run.stdout);
    row["readiness"]["infiniband"].as_str().unwrap().to_owned()
}

#[test]
fn ucx_loads_its_module_for_infiniband_when_that_was_predicted() {
    let sandbox = Sandbox::new();
    let Some((_, copy)) = moved(&sandbox, "ucx") else { return };
    let agree = |setting: &str, loads: bool| {
        let settings = [format!("LD_LIBRARY_PATH={copy}/lib"), "UCX_LOG_LEVEL=debug".into(), setting.to_owned()];
        let settings = [&settings[..], &["UCX_MODULE_LOG_LEVEL=debug".into()]].concat();
        let real = really(&format!("{copy}/bin/ucx_info"), &["-d"], &settings);
        let has_loaded = real.lines().any(|line| line.contains(" loaded ") && line.contains("/libuct_ib.so"));
        let is_ready = predicted(&sandbox, "ucx", &settings) != "tcp-fallback";
        assert_eq!([has_loaded, is_ready], [loads; 2], "{setting}\n{real}");
    };
    agree("A=1", true);
    agree("UCX_MODULES=^ib", false);
    agree("UCX_MODULES=ib,mlx5", true);
    fs::rename(format!("{copy}/lib/ucx"), format!("{copy}/lib/elsewhere")).unwrap();
    agree("A=in the folder that it was built for", true);
    agree("UCX_MODULE_DIR=/absent", false);
    agree(&format!("UCX_MODULE_DIR={copy}/lib/elsewhere"), true);
    fs::rename(format!("{copy}/lib/elsewhere"), format!("{copy}/lib/ucx")).unwrap();
    sandbox.write("ucx/etc/ucx/ucx.conf", "UCX_MODULES=^ib\n");
    agree("A=by the file", false);
    agree("UCX_MODULES=all", true);
    fs::remove_file(format!("{copy}/lib/libibverbs.so.1")).unwrap();
    sandbox.write("ucx/lib/libibverbs.so.1", Lib::new("libibverbs.so.1").defines_version("IBVERBS_1.0").bytes());
    sandbox.write("ucx/etc/ucx/ucx.conf", "");
    agree("UCX_MODULE_DIR=/absent", false);
}

#[test]
fn open_mpi_has_the_components_that_were_predicted() {
    let sandbox = Sandbox::new();
    let Some((_, copy)) = moved(&sandbox, "openmpi") else { return };
    let agree = |more: &[&str], pml: &str, has: bool| {
        let own = [format!("LD_LIBRARY_PATH={copy}/lib"), format!("PATH={copy}/bin"), format!("OMPI_MCA_pml={pml}")];
        let settings: Vec<String> = own.into_iter().chain(more.iter().map(|it| it.replace('@', &copy))).collect();
        let real = really(&format!("{copy}/bin/ompi_info"), &["--parsable"], &settings);
        let starts = predicted(&sandbox, "openmpi", &settings) != "fails";
        assert_eq!([real.contains(&format!("mca:pml:{pml}:")), starts], [has; 2], "{more:?}\n{real}");
    };
    agree(&[], "ob1", false);
    agree(&["OPAL_PREFIX=@"], "ob1", true);
    agree(&["OPAL_PREFIX=/absent"], "ob1", false);
    agree(&["OPAL_PREFIX=@", "OMPI_MCA_mca_base_component_path=/absent"], "ob1", false);
    agree(&["OPAL_PREFIX=@"], "yalla", false);
    fs::remove_file(format!("{copy}/lib/openmpi/mca_pml_ob1.so")).unwrap();
    agree(&["OPAL_PREFIX=@"], "ob1", false);
}

#[test]
fn nixl_has_its_backend_when_that_was_predicted() {
    const ASK: &str = "
import glob, importlib.util, sys
spec = importlib.util.spec_from_file_location('_bindings', glob.glob(sys.argv[1] + '/nixl_cu*/_bindings*.so')[0])
nixl = importlib.util.module_from_spec(spec)
spec.loader.exec_module(nixl)
nixl.nixlAgent('test', nixl.nixlAgentConfig(False)).getPluginParams('UCX')
print('has', 'UCX')";
    let sandbox = Sandbox::new();
    let Some((_, copy)) = moved(&sandbox, "nixl") else { return };
    let agree = |setting: &str, has: bool| {
        let settings = [format!("PYTHONPATH={copy}"), "PATH=/usr/bin".into(), setting.replace('@', &copy)];
        let real = really("/usr/bin/python3", &["-c", ASK, &copy], &settings);
        assert_eq!(
            [real.contains("has UCX"), predicted(&sandbox, "nixl", &settings) != "fails"],
            [has; 2],
            "{setting}\n{real}"
        );
    };
    agree("A=1", true);
    agree("NIXL_PLUGIN_DIR=/absent", false);
    agree("NIXL_PLUGIN_DIR=@/.nixl_cu13.mesonpy.libs/plugins/", true);
    tool("sh", &["-c", "rm \"$0\"/nixl_cu13.libs/libuct-*", &copy]);
    agree("A=without libuct", false);
}
