//! enroot's and Apptainer's images, folders, and running systems.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::mock_registry::{Reply, Server};
use crate::support::tools::{lacks, lacks_root, squash, tool};
use crate::support::*;

/// With a large library whose tables are far from its start, a hard link and a name that is not UTF-8.
fn varied() -> Image {
    let image = efa_fault().pypi_torch("2.28.9").ucc("UCC_CLS=basic\n").entrypoint("export NCCL_NET=efa");
    let image = image.lib(&format!("{LIB}/libnccl.so.2.29.7"), nccl("2.29.7").tables_in_the_middle(3 << 20));
    image
        .hardlink("/opt/again", "/entrypoint.sh")
        .file("/opt/noise", (0..400_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>())
}

/// Unpacks it to `root`, with what `enroot import` adds.
fn as_enroot_root(sandbox: &Sandbox, image: &Image) -> String {
    let root = image.unpack(&sandbox.path("root"));
    let config: serde_json::Value = serde_json::from_slice(&image.config_for(&image.tars())).unwrap();
    let lines = |field: &str| {
        config["config"][field]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it.as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    sandbox.write("root/etc/environment", lines("Env").join("\n") + "\n");
    let start = format!(
        "# team ml\ncd \"/\" && unset OLDPWD || exit 1\nif [ $# -gt 0 ]; then\n exec {0} \"$@\"\nelse\n exec {0} 'bash'\nfi\n",
        lines("Entrypoint").join(" ")
    );
    sandbox.write("root/etc/rc", start);
    root
}

fn assert_same(run: Run, oci: &Run) {
    assert_eq!(
        (run.code, &run.image()["stacks"], run.faults()),
        (oci.code, &oci.image()["stacks"], oci.faults()),
        "{}",
        run.stderr
    );
}

#[test]
fn every_compressor_gives_the_stacks_of_the_oci_form() {
    if lacks(&["mksquashfs"]) {
        return;
    }
    let (sandbox, image) = (Sandbox::new(), varied());
    let (root, oci) = (as_enroot_root(&sandbox, &image), image.lint(&["--target=enroot"]));
    fs::write(
        sandbox.path("root/opt").join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"caf\xe9")),
        "",
    )
    .unwrap();
    assert!(oci.faults().len() > 1);
    for options in [
        "-comp lzo -noD",
        "-comp lzo",
        "-comp gzip -b 4K",
        "-comp xz -Xbcj x86",
        "-comp lz4 -Xhc",
        "-comp zstd -b 1M -always-use-fragments",
        "-noI -noD -noF -no-fragments -no-exports",
    ] {
        let run = sandbox.lint(&squash(&sandbox, &root, options), &[]);
        assert_eq!(run.image()["target"], "aws-efa,enroot", "{options}");
        assert_same(run, &oci);
    }
    assert_same(sandbox.lint(&root, &[]), &oci);
    assert_eq!(sandbox.lint("image.sqsh", &["--target=infiniband,plain"]).image()["target"], "infiniband,plain");
    sandbox.run(&["why", "image.sqsh", "nccl"]).exits(0).says(&["libnccl.so.2.29.7"]);
}

#[test]
fn enroots_environment_is_read_as_enroot_reads_it() {
    let sandbox = Sandbox::new();
    let root = as_enroot_root(&sandbox, &dormant_aws());
    let outcome = |line: &str| {
        sandbox.write(
            "root/etc/environment",
            format!("NVIDIA_VISIBLE_DEVICES=all\n{line}\n").replace("PATHS", &format!("{OFI}:{EFA}")),
        );
        sandbox.lint(&root, &[]).stack("system")["outcome"].as_str().unwrap().to_owned()
    };
    let lines = [
        "  LD_LIBRARY_PATH=\"PATHS' ",
        "export LD_LIBRARY_PATH=PATHS",
        "#LD_LIBRARY_PATH=PATHS",
        "LD_LIBRARY_PATH=${OF_HOST}:PATHS",
    ];
    assert_eq!(lines.map(outcome), ["plugin", "builtin", "builtin", "plugin"]);
    // The node's value matters once there is another copy for it to lead to.
    sandbox.write(
        "root/opt/other/libnccl-net.so",
        std::fs::read(sandbox.path(&format!("root{OFI}/libnccl-net.so"))).unwrap(),
    );
    assert_eq!(outcome(lines[3]), "unknown");
}

#[test]
fn the_environ_file_that_fix_prints_mends_the_image() {
    if lacks(&["mksquashfs"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let root = as_enroot_root(&sandbox, &efa_fault().without_env("NVIDIA_DRIVER_CAPABILITIES"));
    let file = squash(&sandbox, &root, "-comp lzo -noD");
    sandbox.lint(&file, &[]).has_faults(&["nccl-plugin-unreachable", "driver-not-requested"]);
    sandbox
        .run(&["fix", &file, "--format=srun"])
        .exits(0)
        .says(&["--container-env=LD_LIBRARY_PATH,NVIDIA_DRIVER_CAPABILITIES"]);
    sandbox.run(&["fix", &file, "--output=oci:out"]).refuses(&["has no layers"]);
    let settings = sandbox.run(&["fix", &file]).exits(0).says(&["environ.d"]).stdout;
    sandbox
        .write("root/etc/environment", fs::read_to_string(sandbox.path("root/etc/environment")).unwrap() + &settings);
    sandbox.lint(&root, &[]).exits(0).has_faults(&[]);
}

#[test]
fn a_cut_damaged_or_unsupported_squashfs_is_refused_with_the_cause() {
    if lacks(&["mksquashfs"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let root = as_enroot_root(&sandbox, &efa_fault());
    let whole = fs::read(squash(&sandbox, &root, "-comp zstd -nopad")).unwrap();
    let tables = usize::from_le_bytes(whole[64..72].try_into().unwrap());
    let with = |range: std::ops::Range<usize>, byte: u8| {
        [&whole[..range.start], &vec![byte; range.len()], &whole[range.end..]].concat()
    };
    for (bytes, cause) in [
        (whole[..40].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (with(28..29, 3), "version 3"),
        (with(20..21, 2), "lzma"),
        (with(4..8, 0xff), "limit of 5000000 entries"),
        (with(tables + 2..tables + 40, 0xff), "tables are damaged"),
        (with(96..tables, 0x55), "it is damaged: cannot read"),
    ] {
        sandbox.run(&[&sandbox.write("bad", bytes)]).refuses(&[cause]);
    }
    let (plain, mut random) =
        (fs::read(squash(&sandbox, &root, "-noI -noD -noF -nopad")).unwrap(), fastrand::Rng::with_seed(3));
    let tables = usize::from_le_bytes(plain[64..72].try_into().unwrap());
    for _ in 0..40 {
        let mut bytes = plain.clone();
        (0..3).for_each(|_| bytes[random.usize(tables..plain.len())] = random.u8(..));
        assert!((0..=2).contains(&sandbox.run(&[&sandbox.write("bad", bytes)]).code));
    }
}

#[test]
fn apptainers_own_images_give_the_same_stacks_and_its_definition_file_builds() {
    if lacks(&["apptainer", "busybox"]) || lacks_root() {
        return;
    }
    let (sandbox, busybox) = (Sandbox::new(), fs::read(tool("sh", &["-c", "command -v busybox"]).trim()).unwrap());
    let with_shell = ["sh", "ln", "mkdir", "printf"]
        .iter()
        .fold(varied().program("/bin/busybox", busybox), |image, name| image.link(&format!("/bin/{name}"), "busybox"));
    let image = with_shell.env("NCCL_DEBUG", "a \"b\" $c").set("Entrypoint", vec!["/entrypoint.sh", "two words"]);
    let apptainer = |arguments: &[&str]| {
        let mut command = Command::new("apptainer");
        Run::of(
            command.args(arguments).current_dir(sandbox.path("")).env("APPTAINER_CACHEDIR", sandbox.path("apptainer")),
        )
        .exits(0)
    };
    sandbox.add(&image);
    sandbox.write("image.tar", image.old_docker_archive("a:1", <[u8]>::to_vec));
    apptainer(&["build", "image.sif", "docker-archive:image.tar"]);
    assert_same(sandbox.lint("image.sif", &[]), &image.lint(&["--target=apptainer"]));
    // Unpacking a SIF starts a container, which needs more privilege than CI has. So the base is its unpacked twin.
    apptainer(&["build", "--sandbox", "unpacked", "docker-archive:image.tar"]);
    let definition = sandbox.run(&["fix", "image.sif"]).says(&["Bootstrap: localimage", "%environment"]).stdout;
    sandbox.write("fixed.def", definition.replace("image.sif", "unpacked"));
    apptainer(&["build", "fixed.sif", "fixed.def"]);
    assert_eq!(sandbox.lint("fixed.sif", &[]).stack("system")["outcome"], "plugin");

    // For the same reason, a real shell under chroot stands in for the runtime.
    let inside = |script: &str| {
        Run::of(
            Command::new("env")
                .args(["-i", "/usr/sbin/chroot", "unpacked", "/bin/sh", "-c", script])
                .current_dir(sandbox.path("")),
        )
        .exits(0)
        .stdout
    };
    let env = sandbox.run(&["inspect", "image.sif", "--format=json"]).image()["env"].take();
    for name in ["NCCL_DEBUG", "LD_LIBRARY_PATH"] {
        let real = inside(&format!("for file in /.singularity.d/env/*.sh; do . $file; done; printf %s \"${name}\""));
        assert_eq!(
            env[name].as_str().unwrap().trim_end_matches(":/.singularity.d/libs"),
            real.trim_end_matches(":/.singularity.d/libs")
        );
    }
    let rule = "[[rule]]\nid = 'house'\nseverity = 'error'\nsummary = 'A file'\nrequire.file = { path = '/opt/a b', contains = '%post' }\n\
                fix = [{ write-file = { path = '/opt/a b', content = \"it's\\n%post\\n\" } }]\n";
    let definition = sandbox.run(&["fix", "unpacked", "--rules", &sandbox.write("house.toml", rule)]).stdout;
    inside(definition.split_once("\n%post\n").unwrap().1.split("\n%").next().unwrap());
    assert_eq!(fs::read_to_string(sandbox.path("unpacked/opt/a b")).unwrap(), "it's\n%post\n");

    let whole = fs::read(sandbox.path("image.sif")).unwrap();
    let root = (4096..).step_by(585).find(|at| whole[*at..at + 2] == [4, 0x40]).unwrap();
    let with = |at: usize, byte: u8| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    for (bytes, cause) in [
        (whole[..100].to_vec(), "cut short"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (with(root + 201, 5), "encrypted"),
        (with(root + 201, 2), "ext3"),
        (with(root + 4, 0), "no root file system"),
        (with(93, 1), "limit of 4096"),
    ] {
        sandbox.run(&[&sandbox.write("bad", bytes)]).refuses(&[cause]);
    }
}

#[test]
fn an_unpacked_root_says_that_it_has_no_env_and_its_links_stay_inside() {
    let sandbox = Sandbox::new();
    let outside = aws().unpack(&sandbox.path("outside"));
    let root = dormant_aws().link("/way-out", &outside).unpack(&sandbox.path("root"));
    sandbox.run(&[&root]).exits(1).says(&["a folder keeps no ENV", "nccl-plugin-unreachable"]);
    sandbox.run(&[&root, "--env", &format!("LD_LIBRARY_PATH={OFI}:{EFA}")]).exits(0);
    sandbox.run(&[&root, "--env", &format!("LD_LIBRARY_PATH=/way-out{OFI}:{EFA}")]).exits(1);
    sandbox.run(&["fix", &root]).exits(0).says(&["export LD_LIBRARY_PATH="]);
    sandbox.write("project/etc/notes", "");
    sandbox.run(&["project"]).refuses(&["not an image"]);
}

#[test]
fn enroots_spelling_and_credentials_are_accepted() {
    let sandbox = Sandbox::new();
    sandbox.add(&aws());
    let layout = Layout(sandbox.layout.0.clone());
    let server = Server::start(move |request| match request.header("authorization") {
        Some("Basic JG9hdXRodG9rZW46YSBrZXk=" | "Basic bWU6cGxhaW4=") => Reply::from_layout(&layout, request),
        _ => Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"r\""),
    });
    let run = |lines: &str| {
        sandbox.write(
            "home/.config/enroot/.credentials",
            format!("# NGC\r\nmachine other login a password $(: > ran)\r\n{lines}\r\n"),
        );
        sandbox.run(&[&format!("docker://me@{}#team/app:v1", server.host)])
    };
    run("machine 127.0.0.1 login $oauthtoken password $(echo a key)").exits(0);
    run("machine 127.0.0.1\n  login me\n  password plain").exits(0);
    run("machine 127.0.0.1 login me password $(exit 1)").exits(2).says(&["password's command failed", "access denied"]);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn the_running_system_is_judged_by_this_environment_and_only_what_that_reaches() {
    let mut sandbox = Sandbox::new();
    let image = dormant_aws()
        .pypi_torch("2.28.9")
        .ucc("UCC_CL_BASIC_TLS=^nccl\n")
        .lib("/scratch/deep/libnccl.so.2", nccl("2.19.3"));
    let root = image.unpack(&sandbox.path("modules"));
    sandbox.set("LD_LIBRARY_PATH", format!("{root}{LIB}:{root}/opt/hpcx/ucc/lib:{root}/scratch"));
    sandbox.set("VIRTUAL_ENV", format!("{root}{VENV}"));
    sandbox.set("NCCL_SOCKET_IFNAME", "eth0");
    sandbox.set("UCC_TL_NCCL_TUNE", "allreduce:inf");
    let run = sandbox.lint("/", &["--target=aws-efa"]).exits(1);
    assert_eq!(
        [&run.stack("system")["nccl"]["version"], &run.stack(&format!("{root}{VENV}"))["nccl"]["version"]],
        ["2.29.7", "2.28.9"]
    );
    assert!(
        run.faults().iter().any(|rule| rule.starts_with("ucc-"))
            && !run.faults().contains(&"socket-interface-baked-in".to_owned()),
        "{}",
        run.stdout
    );
    assert!(!sandbox.run(&["inspect", "/"]).exits(0).stdout.contains("2.19.3"));
    sandbox.set("LD_LIBRARY_PATH", format!("{root}{LIB}:{root}{OFI}:{root}{EFA}"));
    assert_eq!(
        sandbox.lint("/", &["--target=aws-efa"]).stack("system")["plugin"]["path"],
        format!("{root}{OFI}/libnccl-net-ofi.so")
    );
}

#[test]
fn a_process_is_judged_by_its_own_environment_beside_what_it_mapped() {
    let sandbox = Sandbox::new();
    let compile = |output: &str, source: &str, flags: &[&str]| {
        let (source, output) =
            (sandbox.write(&format!("{output}.c"), source), sandbox.path(output).display().to_string());
        tool("cc", &[&[source.as_str(), "-o", &output], flags].concat());
        output
    };
    let library = |folder: &str, version: &str| {
        let source =
            format!("const char version[] = \"NCCL version {version}+cuda12.9\"; void ncclAllReduce(void) {{}}");
        compile(&format!("{folder}/libnccl.so.2"), &source, &["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2"])
    };
    let (usual, other) = (library("usual", "2.29.7"), library("other", "2.27.7"));
    // Large, so that its strings are found through its section table.
    let plugin = compile(
        "usual/libnccl-net.so",
        "const char pad[3 << 20] = {1}; const char *ncclNetPlugin_v10 = \"Own\";",
        &["-shared", "-fPIC"],
    );
    let opener = "#include <dlfcn.h>\n#include <stdio.h>\nint main(int n, char **v) { while (*++v) dlopen(*v, RTLD_NOW); puts(\"\"); fflush(stdout); return getchar(); }";
    let program = compile("job", opener, &["-ldl"]);
    let judge = |opens: &[&str], format: &str| {
        let mut job = Command::new(&program)
            .args(opens)
            .env("LD_LIBRARY_PATH", sandbox.path("usual"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(job.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let run = sandbox.run(&["--pid", &job.id().to_string(), "--target=plain", "--format", format]);
        job.wait().unwrap();
        run
    };
    let agreeing = judge(&["libnccl.so.2", "libnccl-net.so"], "json");
    let process = &agreeing.image()["process"];
    assert_eq!(
        [&process["nccl"][0]["path"], &process["plugins"][0]["path"], &agreeing.stack("system")["plugin"]["path"]],
        [&usual, &plugin, &plugin].map(String::as_str)
    );
    assert!(!agreeing.faults().contains(&"process-differs".to_owned()));
    judge(&[&other], "text").says(&[
        "warning[process-differs]",
        "has mapped another NCCL",
        "predicted",
        &format!("2.27.7 in {other}"),
    ]);
    let differing = judge(&["libnccl.so.2"], "json");
    let fields = crate::rule_snapshots::pinned_fields(&differing.finding("process-differs"));
    let pid = differing.image()["process"]["pid"].to_string();
    insta::assert_snapshot!("process-differs", fields.replace(&format!("process {pid}"), "process PID"));
    sandbox.run(&["--pid", "4294967295"]).refuses(&["cannot look into process 4294967295"]);
}
