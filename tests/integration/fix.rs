//! Choosing and proving a plan, and its text forms.

use std::io::Write;

use crate::support::image::{Member, gzip, tar_of};
use crate::support::*;

/// The instructions after `FROM`, without comments.
#[track_caller]
fn patch(image: &Image, options: &[&str]) -> Vec<String> {
    let text = image.run(&[&["fix", "IMAGE"], options].concat()).exits(0).stdout;
    text.lines().filter(|line| !line.starts_with('#')).skip(1).map(str::to_owned).collect()
}

fn path_with(folders: &[&str]) -> String {
    format!("ENV LD_LIBRARY_PATH={CUDA_PATH}:{}", folders.join(":"))
}

/// Writes the patched image, and lints that.
#[track_caller]
fn fixed(sandbox: &Sandbox, image: &Image, fix_options: &[&str], options: &[&str]) -> Run {
    sandbox
        .run(&[&["fix", &sandbox.add(image), "--output", "oci:images:fixed"], fix_options, options].concat())
        .exits(0);
    sandbox.lint("oci:images:fixed", options).exits(0)
}

#[test]
fn variables_alone_are_used_where_they_are_enough() {
    assert_eq!(patch(&efa_fault(), &[]), [path_with(&[NGC_OFI, EFA])]);
    assert_eq!(patch(&ngc(), &[]), [path_with(&[NGC_OFI, EFA]), "ENV NCCL_NET_PLUGIN=aws-ofi".into()]);
    assert_eq!(patch(&aws().env("NCCL_NET_PLUGIN", "aws-ofi"), &[]), ["ENV NCCL_NET_PLUGIN=libnccl-net.so"]);
    assert_eq!(
        patch(&dormant_aws().env("LD_LIBRARY_PATH", ":/a::/b:"), &[]),
        [format!("ENV LD_LIBRARY_PATH=/a:/b:{OFI}:{EFA}")]
    );
    assert_eq!(patch(&aws(), &[]), [""; 0]);
    efa_fault().run(&["fix", "IMAGE"]).says(&[
        "# nccl-plugin-unreachable\nENV ",
        "NCCL 2.29.7 with aws-ofi-nccl 1.14.0",
        "TCP fallback  ",
    ]);
}

#[test]
fn folders_come_from_what_the_image_holds() {
    let image = base().verbs().versioned("/srv/fabric", "libfabric.so.1", "32.0", libfabric()).ofi(
        "/home/me/build",
        "1.21.1",
        &["libnccl-net-mine.so"],
    );
    assert_eq!(patch(&image, &[]), [path_with(&["/home/me/build", "/srv/fabric"]), "ENV NCCL_NET_PLUGIN=mine".into()]);
}

#[test]
fn a_plan_that_harms_fewer_fabrics_is_preferred_and_harm_is_shown() {
    let run = dormant_aws().conf("efa", &[OFI, EFA]).run(&["fix", "IMAGE"]).says(&["InfiniBand", "(worse)"]);
    assert!(!run.stdout.contains("NCCL_NET_PLUGIN") && !run.stderr.contains("gIB"), "{}", run.stderr);
    ngc().run(&["fix", "IMAGE"]).says(&["GKE gIB"]);
    // When both must work, only a link will do: a baked-in name would switch gIB's plugin off.
    let vendor_named = base().verbs().amazon_libfabric().ofi(OFI, "1.21.1", &["libnccl-net-ofi.so"]);
    let link = format!(r#"RUN ["ln", "-sfn", "--", "{OFI}/libnccl-net-ofi.so", "{OFI}/libnccl-net.so"]"#);
    assert_eq!(patch(&vendor_named, &["--target", "aws-efa", "--target", "gke-gib"]), [path_with(&[OFI, EFA]), link]);
}

#[test]
fn no_unrelated_library_may_resolve_differently() {
    let image = dormant_aws()
        .lib(&format!("{EFA}/libz.so.1"), Lib::new("libz.so.1"))
        .lib(&format!("{LIB}/libz.so.1"), Lib::new("libz.so.1"));
    let sandbox = Sandbox::new();
    assert_eq!(fixed(&sandbox, &image, &[], &[]).stack("system")["outcome"], "plugin");
    assert_eq!(
        sandbox.run(&["why", "oci:images:fixed", "libz.so.1", "--format", "json"]).stack("system")["path"],
        format!("{LIB}/libz.so.1")
    );
}

#[test]
fn the_proof_covers_every_cache_and_every_way_through_the_shell() {
    let resets = dormant_aws().entrypoint("if probe; then export LD_LIBRARY_PATH=/usr/local/cuda/lib64; fi");
    let renames = dormant_aws().entrypoint("probe && export NCCL_NET_PLUGIN=aws-ofi");
    let distributions = dormant_aws()
        .versioned(LIB, "libfabric.so.1", "20.0", Lib::new("libfabric.so.1").defines_version("FABRIC_1.6"))
        .conf("efa", &[EFA]);
    for image in [resets, renames, distributions, crate::reports::ngc_pytorch()] {
        let sandbox = Sandbox::new();
        fixed(&sandbox, &image, &[], &[]);
        for (target, launch) in
            ["plain", "nvidia", "enroot"].into_iter().flat_map(|target| [(target, "direct"), (target, "shell")])
        {
            assert_eq!(
                sandbox.lint("oci:images:fixed", &["--target", target, "--launch", launch]).stack("system")["outcome"],
                "plugin",
                "{target}, {launch}"
            );
        }
    }
}

#[test]
fn a_plan_that_fails_its_proof_is_not_written() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&dormant_aws().entrypoint("export NCCL_NET_PLUGIN=none"));
    sandbox.run(&["fix", &name, "--output", "oci:out"]).exits(1).says(&[
        "fails the proof",
        "shell start",
        "help: Put the plugin's folder",
        "nothing was written",
    ]);
    assert!(!sandbox.path("out").exists());
    assert_eq!(sandbox.run(&["fix", &name]).exits(1).stdout, "");
}

#[test]
fn what_may_be_deliberate_needs_unsafe_and_an_advisory_changes_nothing() {
    let tuned = base()
        .ucc("# ours\nOMPI_UCC_CL_BASIC_TLS=^sharp,nccl\nUCC_LOG_LEVEL=warn")
        .env("UCC_TL_NCCL_TUNE", "inf")
        .env("OMPI_MCA_coll_ucc_enable", "1");
    tuned.run(&["fix", "IMAGE"]).exits(1).says(&["add --unsafe"]);
    let sandbox = Sandbox::new();
    fixed(&sandbox, &tuned, &["--unsafe"], &[]);
    assert_eq!(
        sandbox.layout.top_layer("fixed").pop().unwrap().data,
        b"# ours\nOMPI_UCC_CL_BASIC_TLS=^sharp\nUCC_LOG_LEVEL=warn"
    );
    let both = cuda_base().nccl("2.30.4").versioned("/opt/nccl", "libnccl.so.2", "29.7", nccl("2.29.7"));
    assert_eq!(patch(&both, &["--target", "gb300,amd64", "--unsafe"]), [""; 0]);
}

fn house_rule(id: &str, require: &str, fix: &str) -> String {
    format!("[[rule]]\nid = '{id}'\nseverity = 'error'\nsummary = 'x'\nrequire = {{ {require} }}\nfix = [{fix}]\n")
}

#[test]
fn a_users_fix_is_held_to_the_same_proof_and_conflicts_are_reported() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&aws().versioned("/opt/nccl", "libnccl.so.2", "30.7", nccl("2.30.7")));
    let fix = |rules: String| sandbox.run(&["fix", &name, "--rules", &sandbox.write("rules.toml", rules)]).exits(1);
    let debug = |id, level: &str| {
        house_rule(
            id,
            &format!("env = {{ name = 'NCCL_DEBUG', equals = '{level}' }}"),
            &format!("{{ env-set = {{ name = 'NCCL_DEBUG', value = '{level}' }} }}"),
        )
    };
    fix(debug("loud", "INFO") + &debug("soft", "WARN"))
        .says(&["ENV NCCL_DEBUG=INFO", "conflicts with the one for loud"]);
    fix(house_rule("useless", "env.name = 'A'", "{ env-set = { name = 'B', value = '1' } }"))
        .says(&["the finding would stay"]);
    fix(house_rule("no-amazon", "not.file.path = '/opt/amazon/efa'", "{ remove.path = '/opt/amazon/efa' }"))
        .says(&["would cause nccl-plugin-broken"]);
    fix(house_rule(
        "own-nccl",
        "env-path = { name = 'LD_LIBRARY_PATH', contains = ['/opt/nccl'] }",
        "{ env-append = { name = 'LD_LIBRARY_PATH', value = '/opt/nccl' } }",
    ))
    .says(&["add --unsafe"]);
}

fn versions(run: &Run) -> Vec<String> {
    run.image()["stacks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stack| stack["nccl"]["version"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_pinned_copy_in_the_image_is_made_to_win_in_every_stack() {
    let pin = ["--pin", "nccl==2.29.7"];
    let beats_system = cuda_base().nccl("2.30.4").nccl_wheel(SITE, "2.29.7").torch(SITE, torch());
    beats_system.run(&[&["fix", "IMAGE"], &pin[..]].concat()).exits(1).says(&["add --unsafe"]);
    assert_eq!(
        patch(&beats_system, &[&pin[..], &["--unsafe"]].concat()),
        [format!("ENV LD_LIBRARY_PATH={SITE}/nvidia/nccl/lib:{CUDA_PATH}")]
    );
    let beats_rpath = base().pypi_torch("2.30.7");
    assert_eq!(
        patch(&beats_rpath, &[&pin[..], &["--unsafe"]].concat()),
        [format!("ENV LD_PRELOAD={LIB}/libnccl.so.2")]
    );
    let beats_both = beats_system
        .nccl_wheel("/opt/b/lib/python3.12/site-packages", "2.30.7")
        .torch("/opt/b/lib/python3.12/site-packages", torch().rpath(WHEEL_RPATH));
    assert_eq!(patch(&beats_both, &[&pin[..], &["--unsafe"]].concat()).len(), 1);
    assert_eq!(versions(&fixed(&Sandbox::new(), &beats_both, &["--unsafe"], &pin)), ["2.29.7"; 3]);
}

pub fn wheel(library: &Lib) -> Vec<u8> {
    let mut wheel = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    wheel.start_file("nvidia/nccl/lib/libnccl.so.2", zip::write::SimpleFileOptions::default()).unwrap();
    wheel.write_all(&library.bytes()).unwrap();
    wheel.finish().unwrap().into_inner()
}

fn deb(members: &[Member]) -> Vec<u8> {
    let mut deb = ar::Builder::new(Vec::new());
    for (name, bytes) in [("debian-binary", b"2.0\n".to_vec()), ("data.tar.gz", gzip(&tar_of(members)))] {
        deb.append(&ar::Header::new(name.into(), bytes.len() as u64), bytes.as_slice()).unwrap();
    }
    deb.into_inner().unwrap()
}

#[test]
fn a_supplied_nccl_or_plugin_is_added_in_any_form() {
    let (sandbox, wanted) = (Sandbox::new(), nccl("2.29.7"));
    let package = deb(&[
        Member::file(&format!(".{LIB}/libnccl.so.2.29.7"), wanted.bytes()),
        Member::symlink(&format!(".{LIB}/libnccl.so.2"), "libnccl.so.2.29.7"),
    ]);
    for file in [
        sandbox.write("nccl.whl", wheel(&wanted)),
        sandbox.write("nccl.deb", package),
        sandbox.write("my build.so", wanted.bytes()),
    ] {
        let run = fixed(
            &sandbox,
            &cuda_base().nccl("2.30.4").pypi_torch("2.30.7"),
            &["--unsafe", "--with", &file],
            &["--pin", "nccl==2.29.7"],
        );
        assert_eq!(versions(&run), ["2.29.7"; 2], "{file}");
    }
    let plugin = sandbox.write("libnccl-net-ofi.so", ofi("libnccl-net-ofi.so", "1.21.1").bytes());
    assert_eq!(
        fixed(&sandbox, &base().verbs().amazon_libfabric(), &["--with", &plugin], &["--target", "aws-efa"])
            .stack("system")["outcome"],
        "plugin"
    );
    // Where it is of no use, it is left out.
    fixed(&sandbox, &aws(), &["--with", &plugin], &[]);
    assert_eq!(sandbox.layout.image("fixed").0["layers"].as_array().unwrap().len(), aws().layers.len());
}

#[test]
fn a_wrong_supplied_file_refuses_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let name = sandbox
        .add(&cuda_base().nccl_wheel(SITE, "2.30.7").torch(SITE, torch().rpath(WHEEL_RPATH).imports("ncclCommShrink")));
    let files = [
        (nccl("2.29.7").machine(elf::ARM64).bytes(), "built for arm64"),
        (nccl_for_cuda("2.29.7", "13.0").bytes(), "built for CUDA 13"),
        (nccl("2.26.2").bytes(), "lacks the symbol ncclCommShrink"),
        (nccl("2.30.4").bytes(), "breaks the pin"),
        (net_plugin("libnccl-net.so", 4..=4).text("NET/OFI Using aws-ofi-nccl git-1").bytes(), "no ABI version"),
        (nccl("2.29.7").bytes()[..300].to_vec(), "no whole NCCL"),
        (wheel(&Lib::new("libother.so")), "no whole NCCL"),
        (wheel(&nccl("2.29.7"))[..100].to_vec(), "damaged wheel"),
        (b"<html>".to_vec(), "no wheel, .deb or shared library"),
    ];
    for (bytes, cause) in files {
        sandbox
            .run(&[
                "fix",
                &name,
                "--pin",
                "nccl<2.30",
                "--unsafe",
                "--with",
                &sandbox.write("supplied", bytes),
                "--output",
                "oci:out",
            ])
            .refuses(&["--with", cause]);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn with_no_copy_at_hand_the_dockerfile_installs_one_and_says_that_is_unproved() {
    let options = ["fix", "IMAGE", "--pin", "nccl==2.27.7", "--unsafe"];
    let run = base()
        .pypi_torch("2.30.7")
        .run(&options)
        .exits(0)
        .says(&["nvidia-nccl-cu12==2.27.7", "ENV LD_PRELOAD=/opt/imglint/pinned/nvidia/nccl/lib/libnccl.so.2"]);
    assert!(run.stdout.contains("unproved") && run.stderr.contains("unproved"));
    base().run(&[&options[..], &["--output", "oci:out"]].concat()).exits(1).says(&["--with"]);
}

#[test]
fn a_plugin_from_the_host_gets_all_its_folders_and_the_proof_says_what_it_rests_on() {
    let run = base()
        .run(&["fix", "IMAGE", "--target", "aws-efa-host"])
        .exits(0)
        .says(&["The proof rests on the node mounting /opt/amazon."]);
    let folders: Vec<&str> = run.stdout.lines().last().unwrap().split(':').collect();
    assert!([OFI, NGC_OFI, EFA].iter().all(|folder| folders.contains(folder)), "{}", run.stdout);
    base()
        .env("LD_LIBRARY_PATH", "/x")
        .run(&["fix", "IMAGE", "--target", "gke-gib"])
        .exits(0)
        .says(&["=/x:/usr/local/nvidia/lib64\n", "mounting /usr/local/nvidia"]);
}

#[test]
fn a_plan_of_variables_needs_no_rebuild() {
    let image =
        dormant_aws().env("LD_LIBRARY_PATH", "/it's $(here)").env("OFI_NCCL_RDMA_MAX_POSTED_BOUNCE_BUFFERS", "1");
    let settings = |format| image.run(&["fix", "IMAGE", "--format", format]).exits(0).stdout;
    let (path, unset) = (format!(":{OFI}:{EFA}"), "OFI_NCCL_RDMA_MAX_POSTED_BOUNCE_BUFFERS");
    let pod = format!(
        "env -u {unset}\nenv:\n  # nccl-plugin-unreachable\n  - name: LD_LIBRARY_PATH\n    value: \"/it's $$(here){path}\"\n"
    );
    assert!(settings("kubernetes").ends_with(&pod), "{}", settings("kubernetes"));
    let value = format!("LD_LIBRARY_PATH=/it's $(here){path}");
    assert_eq!(shlex::split(&settings("docker-run")).unwrap(), ["-e", &value, "-e", unset]);
    let words = [
        "export",
        &value,
        "srun",
        "--container-env=LD_LIBRARY_PATH",
        "--container-image=$IMAGE",
        "env",
        "-u",
        unset,
        "$@",
    ];
    assert_eq!(shlex::split(&settings("srun")).unwrap(), words);
    aws()
        .file("/etc/nccl.conf", format!("{unset}=1\n"))
        .run(&["fix", "IMAGE", "--format", "srun"])
        .exits(1)
        .says(&["variables alone cannot"]);
}

#[test]
fn a_value_that_a_dockerfile_cannot_hold_refuses() {
    let run =
        dormant_aws().on_path(&["/a\nRUN evil"]).run(&["fix", "IMAGE"]).exits(2).says(&["line break", "--output"]);
    assert_eq!(run.stdout, "");
}

#[test]
fn the_plan_can_be_had_as_json() {
    let sandbox = Sandbox::new();
    let name = sandbox.add(&efa_fault().env("NCCL_P2P_DISABLE", "1"));
    let plan = sandbox.run(&["fix", &name, "--format", "json", "--output", "oci:images:fixed"]).exits(0).json();
    assert_eq!(plan["written"], sandbox.layout.entry("fixed").unwrap()["digest"]);
    assert_eq!(plan["images"][0]["env"]["LD_LIBRARY_PATH"], format!("{CUDA_PATH}:{NGC_OFI}:{EFA}"));
    assert_eq!(plan["images"][0]["remaining"][0]["finding"]["rule"], "peer-to-peer-disabled");
}

/// A wheel's module that finds its own copy of a library by `DT_RUNPATH`, which `LD_LIBRARY_PATH` outranks.
#[test]
fn a_library_that_a_wheel_finds_by_its_runpath_is_not_displaced() {
    let own = Lib::new("libnuma.so.1").exports("numa_new");
    let module = Lib::new("").exports("PyInit_numa").needs("libnuma.so.1").imports("numa_new").runpath("$ORIGIN/libs");
    let image = dormant_aws()
        .lib(&format!("{EFA}/libnuma.so.1"), Lib::new("libnuma.so.1"))
        .lib(&format!("{SITE}/numa/libs/libnuma.so.1"), own)
        .lib(&format!("{SITE}/numa/numa.abi3.so"), module);
    let sandbox = Sandbox::new();
    assert_eq!(fixed(&sandbox, &image, &[], &[]).stack("system")["outcome"], "plugin");
    assert!(!sandbox.layout.image("fixed").1["config"]["Env"].to_string().contains(EFA));
    let by_variables = image.run(&["fix", "IMAGE", "--format=shell"]).exits(1).says(&["its fix changes files"]);
    assert!(!by_variables.stdout.contains(EFA), "{}", by_variables.stdout);
}

#[test]
fn a_fault_in_each_of_many_environments_is_mended_in_all() {
    let with_environment = |image: Image, at: usize| {
        let (site, needed) = (format!("/opt/env{at}/lib/python3.12/site-packages"), format!("libown{at}.so"));
        let image = image.torch(&site, torch().needs(&needed));
        image.lib(&format!("/opt/env{at}/lib/{needed}"), Lib::new(&needed))
    };
    let image = (0..30).fold(base(), with_environment);
    assert_eq!(image.lint(&[]).faults().len(), 30);
    let run = fixed(&Sandbox::new(), &image, &[], &[]).has_faults(&[]);
    assert_eq!(run.image()["stacks"].as_array().unwrap().len(), 31);
}

#[test]
fn a_suggested_command_repeats_the_flags_that_matter_and_no_secret() {
    let run = dormant_aws().run(&["IMAGE", "--target=p5en", "--env", "TOKEN=hunter2", "--user", "app"]).exits(1);
    let command = run.stdout.lines().last().unwrap();
    assert!(command.contains("p5en") && command.contains("--user app"), "{command}");
    assert!(!run.stdout.contains("hunter2"), "{command}");
}
