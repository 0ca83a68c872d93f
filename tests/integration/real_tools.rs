//! imglint beside a real registry, skopeo, crane, buildah, UCC and the C compiler.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::fix_output::needs_a_layer;
use crate::sources::arm64;
use crate::support::tools::{Registry, buildah, lacks, lacks_root, tool};
use crate::support::*;

fn absolute(sandbox: &Sandbox, image: &Image) -> String {
    sandbox.add(image).replace("oci:", &format!("oci:{}", sandbox.path("").display()))
}

#[test]
fn a_real_registry_and_skopeos_forms_give_the_same_verdict() {
    if lacks(&["docker-registry", "skopeo", "htpasswd"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let (source, expected) = (absolute(&sandbox, &efa_fault()), efa_fault().lint(&[]).verdict());
    let passwords = sandbox.write("passwords", tool("htpasswd", &["-Bbn", "me", "secret"]));
    let registry = Registry::start(
        &sandbox.path("registry"),
        &format!("auth:\n  htpasswd:\n    realm: test\n    path: {passwords}\n"),
    );
    let push = |source: &str, name, options: &[&str]| {
        registry.push(source, name, &[&["--dest-creds", "me:secret"], options].concat())
    };
    let mut forms = vec![
        push(&source, "oci:v1", &[]),
        push(&source, "docker:v1", &["--format", "v2s2"]),
        push(&source, "zstd:v1", &["--dest-compress-format", "zstd"]),
        push(&sandbox.layout.tag("multi", sandbox.layout.index(&[&arm64(), &efa_fault()])), "multi:v1", &[]),
    ];
    sandbox.run(&[&forms[0]]).refuses(&["no credentials were found"]);
    sandbox.write(
        "home/.docker/config.json",
        json!({ "auths": { &registry.host: { "username": "me", "password": "secret" } } }).to_string(),
    );
    sandbox.run(&[&format!("{}/oci:absent", registry.host)]).refuses(&["not found", "manifest unknown"]);
    for form in ["docker-archive", "oci-archive"] {
        forms.push(format!("{form}:{}", sandbox.path(form).display()));
        tool("skopeo", &["--insecure-policy", "copy", &source, forms.last().unwrap()]);
    }
    for (at, form) in forms.iter().enumerate() {
        assert_eq!(sandbox.lint(form, &["--cache-dir", &format!("cache{at}")]).verdict(), expected, "{form}");
    }
}

#[test]
fn crane_skopeo_and_buildah_accept_every_output() {
    if lacks(&["docker-registry", "skopeo", "crane", "buildah"]) || lacks_root() {
        return;
    }
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox.path("registry"), "");
    let raw = |reference: &str| serde_json::from_str::<Value>(&tool("crane", &["manifest", reference])).unwrap();
    for (family, image) in [("oci", needs_a_layer()), ("v2s2", needs_a_layer()), ("v2s2", efa_fault())] {
        let source = registry.push(&absolute(&sandbox, &image), "base:v1", &["--format", family]);
        let (pushed, file) =
            (format!("{}/fixed:v1", registry.host), |name: &str| sandbox.path(name).display().to_string());
        for destination in [
            format!("docker://{pushed}"),
            format!("oci:{}:v1", file("layout")),
            format!("oci-archive:{}", file("oci.tar")),
            format!("docker-archive:{}:a:1", file("docker.tar")),
        ] {
            let run = sandbox.run(&["fix", &source, "--output", &destination]).exits(0);
            assert!(!run.stderr.contains("copying"), "{}", run.stderr);
            tool(
                "crane",
                &["validate", "--remote", &registry.push(&destination, "copy:v1", &["--src-tls-verify=false"])],
            );
            buildah(&sandbox, &["from", "--tls-verify=false", "--pull-always", &destination]);
        }
        tool("crane", &["validate", "--remote", &pushed]);
        tool("crane", &["validate", "--tarball", &file("docker.tar")]);
        let (before, after) = (raw(&source), raw(&pushed));
        assert_eq!(after["mediaType"], before["mediaType"]);
        assert!(
            after["layers"]
                .as_array()
                .unwrap()
                .iter()
                .all(|layer| layer["mediaType"] == before["layers"][0]["mediaType"])
        );
    }
    let index = registry.push(
        &sandbox.layout.tag("multi", sandbox.layout.index(&[&needs_a_layer(), &arm64()])),
        "multi:v1",
        &[],
    );
    let elsewhere = Registry::start(&sandbox.path("elsewhere"), "");
    sandbox.run(&["fix", &index, "--output", &format!("{}/multi:v1", elsewhere.host)]).exits(0).says(&["copying"]);
    tool("crane", &["validate", "--remote", &format!("{}/multi:v1", elsewhere.host)]);
}

#[test]
fn the_dockerfile_builds_and_behaves_like_the_layer() {
    if lacks(&["buildah", "busybox", "ldconfig"]) || lacks_root() {
        return;
    }
    let hostile = r#"/opt/a "b" $HOME $(touch x) `id` \ <<EOF 'c' #"#;
    let fatal = "OFI_NCCL_RDMA_MIN_POSTED_BOUNCE_BUFFERS";
    let cases = [
        (base().verbs().amazon_libfabric().ofi(hostile, "1.21.1", &["libnccl-net.so"]), ""),
        (
            needs_a_layer()
                .step("RUN")
                .file("/srv/own/nccl.conf", format!("# {hostile} %s é\n{fatal}=1\n"))
                .set("User", "app:1000"),
            "",
        ),
        (dormant_aws().entrypoint("export LD_LIBRARY_PATH=/x"), ""),
        (
            aws()
                .env(fatal, "1")
                .env("ODD", hostile)
                .set("User", "app")
                .set("Cmd", vec![hostile])
                .set("WorkingDir", "/opt")
                .set("Labels", json!({ "a b": hostile })),
            "",
        ),
        (cuda_base().nccl("2.30.4"), "--pin nccl==2.29.7 --unsafe --with libnccl.so.2"),
    ];
    for (image, options) in cases {
        let sandbox = Sandbox::new();
        sandbox.write("libnccl.so.2", nccl("2.29.7").bytes());
        let name = sandbox.add(&image.runnable());
        let fix = [&["fix", &name][..], &options.split_whitespace().collect::<Vec<_>>()].concat();
        let dockerfile = sandbox.run(&fix).exits(0).stdout;
        sandbox.write("Dockerfile", &dockerfile);
        sandbox.run(&[&fix[..], &["--output", "oci:out:layered"]].concat()).exits(0);
        buildah(&sandbox, &["bud", "--isolation", "chroot", "--identity-label=false", "--tag", "built", "."]);
        buildah(&sandbox, &["push", "built", "oci:out:built"]);
        let behaviour = |tag: &str| {
            let inspect = |launch| {
                sandbox
                    .run(&[
                        "inspect",
                        &format!("oci:out:{tag}"),
                        "--format",
                        "json",
                        "--target",
                        "plain",
                        "--launch",
                        launch,
                    ])
                    .image()
            };
            let config = Layout(sandbox.path("out")).image(tag).1["config"].clone();
            let seen = ["direct", "shell"].map(inspect).map(|image| {
                ["stacks", "libraries", "settings", "env", "user", "labels"].map(|field| image[field].clone())
            });
            (seen, config["Cmd"].clone(), config["WorkingDir"].clone())
        };
        assert_eq!(behaviour("built"), behaviour("layered"), "{dockerfile}");
    }
}

#[test]
fn the_merged_tree_agrees_with_a_real_extraction() {
    if lacks(&["buildah"]) || lacks_root() {
        return;
    }
    let names = ["a", "b", "c"];
    let paths: Vec<String> = (1..=3)
        .flat_map(|depth| {
            (0..3usize.pow(depth))
                .map(move |number| (0..depth).map(|at| format!("/{}", names[number / 3usize.pow(at) % 3])).collect())
        })
        .collect();
    for seed in 0..20 {
        let (sandbox, mut random, mut image) = (Sandbox::new(), fastrand::Rng::with_seed(seed), Image::empty());
        for layer in 0..4 {
            // A layer names each path once, and each folder before its content, as builders write them.
            let (mut folders, mut files) = (BTreeSet::from([""]), Vec::new());
            image = image.step("RUN");
            for path in &paths {
                let (folder, name) = path.rsplit_once('/').unwrap();
                image = match random.u8(..12) {
                    _ if !folders.contains(folder) => continue,
                    kind @ 0..6 if path.len() < 6 => {
                        folders.insert(path);
                        let image = image.folder(path, 0o755);
                        if kind == 0 { image.file(&format!("{path}/.wh..wh..opq"), "") } else { image }
                    }
                    0..7 => {
                        files.push(path);
                        image.file(path, format!("[{layer}{path}]"))
                    }
                    7 if !files.is_empty() => image.hardlink(path, files[random.usize(..files.len())]),
                    8 => image.link(path, ["a", "b/c", "./c"][random.usize(..3)]),
                    9 => image.file(&format!("{folder}/.wh.{name}"), ""),
                    _ => image,
                };
            }
        }
        let name = sandbox.add(&image);
        let root = buildah(&sandbox, &["mount", &buildah(&sandbox, &["from", &name])]);
        let rule = |(at, path): (usize, &String)| {
            let real = format!("{root}{path}");
            let expected = fs::read_to_string(&real).map_or_else(
                |_| format!("exists = {}", Path::new(&real).exists()),
                |text| format!("contains = '{text}'"),
            );
            format!(
                "[[rule]]\nid = 'path-{at}'\nseverity = 'error'\nsummary = 'seed {seed}'\nrequire.file = {{ path = '{path}', {expected} }}\n"
            )
        };
        let run = sandbox
            .lint(
                &name,
                &["--rules", &sandbox.write("rules.toml", paths.iter().enumerate().map(rule).collect::<String>())],
            )
            .exits(0);
        assert_eq!(run.findings(), [""; 0]);
    }
}

#[test]
fn the_real_ucc_reads_its_config_as_we_do_and_accepts_the_mended_one() {
    if lacks(&["ucc_info"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let real_list = |config: &[u8], env: &[(&str, &str)]| {
        let run = Run::of(
            Command::new("ucc_info")
                .arg("-caf")
                .env("UCC_CONFIG_FILE", sandbox.write("ucc.conf", config))
                .envs(env.iter().copied()),
        );
        let fails = (run.stdout.clone() + &run.stderr).contains("failed to parse");
        run.stdout.lines().find_map(|line| line.strip_prefix("UCC_CL_BASIC_TLS=")).filter(|_| !fails).map(str::to_owned)
    };
    let cases: [(&str, &[(&str, &str)]); 9] = [
        ("# shipped\nUCC_CL_BASIC_TLS = ^sharp,nccl ; why\n", &[]),
        ("\u{feff}UCC_CL_BASIC_TLS=ucp\r\n[team_size=2]\r\nUCC_TL_UCP_TUNE=0\r\n", &[]),
        ("UCC_CL_BASIC_TLS=^nccl\n", &[("UCC_CL_BASIC_TLS", "ucp,nccl")]),
        ("UCC_CL_BASIC_TLS=^nccl\n", &[("UCC_TLS", "ucp,nccl")]),
        ("UCC_TLS=ucp\n", &[]),
        ("UCC_CL_BASIC_TLS=^nccl\nUCC_CL_BASIC_TLS=all\n", &[]),
        ("UCC_LOG_LEVEL=warn\n  UCC_CLS=basic\n", &[]),
        ("LOG_LEVEL=warn\n", &[]),
        ("UCC_LOG_LEVEL\n", &[]),
    ];
    let allows_nccl = |list: &str| list == "all" || list.contains("nccl") != list.starts_with('^');
    for (config, env) in cases {
        let name = sandbox
            .add(&env.iter().fold(base().ucc(config).env("UCC_TL_NCCL_TUNE", "inf"), |image, (name, value)| {
                image.env(name, value)
            }));
        let expected: &[&str] = match real_list(config.as_bytes(), env) {
            None => &["ucc-config-unparsable"],
            Some(list) if allows_nccl(&list) => &[],
            Some(_) => &["ucc-transport-excluded"],
        };
        assert_eq!(sandbox.lint(&name, &[]).faults(), expected, "{config:?} {env:?}");
        if !expected.is_empty() {
            sandbox.run(&["fix", &name, "--unsafe", "--output", "oci:images:fixed"]).exits(0);
            let mended = sandbox.layout.top_layer("fixed").pop().unwrap().data;
            assert!(
                real_list(&mended, env).is_some_and(|list| allows_nccl(&list)),
                "{}",
                String::from_utf8_lossy(&mended)
            );
        }
    }
}

#[test]
fn a_plugins_name_is_read_from_its_table() {
    if lacks(&["cc", "patchelf"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let source = sandbox.write("plugin.c", "static char name[] = \"Quantum\"; const void *ncclNetPlugin_v10[] = { name }; const char big[20 << 20] = { 1 };");
    let library = sandbox.path("plugin.so").display().to_string();
    tool("cc", &["-shared", "-fPIC", "-nostdlib", "-o", &library, &source]);
    // patchelf moves the tables to a new last segment, as it has in most wheels.
    tool("patchelf", &["--set-rpath", &"/long".repeat(50), &library]);
    let outcome = |name| {
        let run = base().file("/usr/lib/libnccl-net.so", fs::read(&library).unwrap()).env("NCCL_NET", name).lint(&[]);
        assert!(!run.stderr.contains("again"), "{}", run.stderr);
        run.stack("system")["outcome"].clone()
    };
    if cfg!(target_arch = "x86_64") {
        assert_eq!([outcome("quantum"), outcome("other")], ["plugin", "fails"]);
    }
}

#[tokio::test]
async fn another_client_and_imglint_read_what_each_other_pushed() {
    use oci_client::client::{Client, ClientConfig, ClientProtocol, Config, ImageLayer};
    use oci_client::secrets::RegistryAuth::Anonymous;

    if lacks(&["docker-registry"]) {
        return;
    }
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox.path("registry"), "");
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let client = Client::new(ClientConfig { protocol: ClientProtocol::Http, ..ClientConfig::default() });
    let [theirs, ours] = ["base", "fixed"].map(|name| format!("{}/{name}:v1", registry.host));

    let image = needs_a_layer();
    let tars = image.tars();
    let layers: Vec<_> = tars.iter().map(|tar| ImageLayer::oci_v1_gzip(image::gzip(tar), None)).collect();
    let config = Config::oci_v1(image.config_for(&tars), None);
    client.push(&theirs.parse().unwrap(), &layers, config, &Anonymous, None).await.unwrap();
    let digest = client.fetch_manifest_digest(&theirs.parse().unwrap(), &Anonymous).await.unwrap();
    let run = sandbox.lint(&theirs, &[]);
    assert_eq!((run.verdict(), &run.image()["digest"]), (image.lint(&[]).verdict(), &digest.into()));

    sandbox.run(&["fix", &theirs, "--output", &ours]).exits(0);
    let pulled = client.pull(&ours.parse().unwrap(), &Anonymous, vec![&layers[0].media_type]).await.unwrap();
    assert_eq!(pulled.layers.len(), layers.len() + 1);
    assert!(layers.iter().all(|layer| pulled.layers.iter().any(|other| other.data == layer.data)));
    let config: Value = serde_json::from_slice(&pulled.config.data).unwrap();
    assert_eq!(config["rootfs"]["diff_ids"].as_array().unwrap().len(), pulled.layers.len());
    assert_eq!(sandbox.lint(&ours, &[]).exits(0).image()["digest"], pulled.digest.unwrap());
}
