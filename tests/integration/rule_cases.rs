//! For each built-in rule, an image that has its fault and a healthy twin.

use crate::support::*;

pub struct Case {
    pub rule: &'static str,
    pub options: &'static str,
    pub faulty: Image,
    pub healthy: Image,
}

fn case(rule: &'static str, options: &'static str, faulty: Image, healthy: Image) -> Case {
    Case { rule, options, faulty, healthy }
}

/// The twin differs in one variable alone.
fn setting(rule: &'static str, options: &'static str, image: Image, name: &str, [bad, good]: [&str; 2]) -> Case {
    case(rule, options, image.clone().env(name, bad), image.env(name, good))
}

fn plugins() -> Vec<Case> {
    let file = "libnccl-net-ofi.so";
    let release = |release| aws().with_ofi(ofi(file, release));
    let opens_cudart = aws()
        .with_ofi(ofi(file, "1.21.1").text("Failed to find CUDA Runtime library"))
        .lib(&format!("{LIB}/libcudart.so.12"), Lib::new("libcudart.so.12"));
    let extra = |kind: &str| {
        base()
            .lib(&format!("/opt/extra/libnccl-{kind}-own.so"), Lib::new(""))
            .env(&format!("NCCL_{}_PLUGIN", kind.to_uppercase()), "own")
    };
    let named = |rule, kind| case(rule, "", extra(kind), extra(kind).on_path(&["/opt/extra"]));
    let tuner = |folder: &str, release| {
        Image::lib(aws(), &format!("{folder}/libnccl-tuner-ofi.so"), ofi("libnccl-tuner-ofi.so", release))
            .env("NCCL_TUNER_PLUGIN", "ofi")
    };
    let two_tuners = tuner(OFI, "1.21.1")
        .lib("/opt/old/libnccl-tuner-ofi.so", Lib::new("").text("NET/OFI Initializing aws-ofi-nccl 1.16.3"));
    let old_abi = net_plugin(file, 4..=4).text("NET/OFI Using aws-ofi-nccl 1.4.0aws");
    vec![
        case("nccl-plugin-unreachable", "", dormant_aws(), aws()),
        case("nccl-plugin-missing", "--target aws-efa", base(), aws()),
        case("nccl-plugin-missing", "", base().verbs().amazon_libfabric(), base().verbs()),
        case("nccl-plugin-missing", "", base().conf("aws-ofi-nccl", &[NGC_OFI]), base().conf("aws-efa", &[OFI, EFA])),
        case("nccl-plugin-broken", "", dormant_aws().on_path(&[OFI]), aws()),
        case("nccl-plugin-abi-mismatch", "", aws().with_ofi(old_abi), aws()),
        case("nccl-plugin-wrong-fabric", "", aws().hpcx().on_path(&[HPCX]), aws().hpcx().conf("hpcx", &[HPCX])),
        case("nccl-plugin-wrong-fabric", "--target infiniband", aws(), dormant_aws()),
        case(
            "nccl-plugin-runtime-library-missing",
            "",
            opens_cudart.clone(),
            opens_cudart.link(&format!("{LIB}/libcudart.so"), "libcudart.so.12"),
        ),
        setting("nccl-plugin-bypassed", "", aws(), "NCCL_NET", ["Socket", "Libfabric"]),
        setting("nccl-net-unavailable", "", aws(), "NCCL_NET", ["efa", "aws libfabric"]),
        case("plugin-too-old-for-instance", "--target p6-b200", release("1.14.2"), release("1.15.0")),
        case("plugin-dependency-too-old", "", aws().remove(&format!("{LIB}/libnccl.so.2.29.7")).nccl("2.16.5"), aws()),
        case(
            "plugin-dependency-too-old",
            "",
            aws().file(&format!("{EFA}/pkgconfig/libfabric.pc"), "Version: 1.21.0\n"),
            aws().file(&format!("{EFA}/pkgconfig/libfabric.pc"), "Version: 1.22.0amzn4.0\n"),
        ),
        case("plugin-without-aws-support", "", aws().with_ofi(ofi_without_aws(file, "1.21.1")), aws()),
        case("plugin-builds-mixed", "", two_tuners.clone().on_path(&["/opt/old"]), two_tuners),
        named("tuner-plugin-unreachable", "tuner"),
        named("gin-plugin-unreachable", "gin"),
        named("profiler-plugin-unreachable", "profiler"),
    ]
}

fn fabrics() -> Vec<Case> {
    let with_distributions = dormant_aws().versioned(LIB, "libfabric.so.1", "30.0", libfabric());
    let opens_cudart = aws()
        .with_libfabric(libfabric().text("Failed to dlopen libcudart.so"))
        .lib(&format!("{LIB}/libcudart.so.12"), Lib::new("libcudart.so.12"));
    // torch links the system's copy, and an extension module links a wheel's renamed one or the same.
    let two_builds = |rule, soname: &str, renamed: &str| {
        let image = base()
            .nccl_wheel(SITE, "2.29.7")
            .torch(SITE, torch().rpath(WHEEL_RPATH).needs(soname))
            .lib(&format!("{LIB}/{soname}"), Lib::new(soname));
        let image = image.lib(&format!("{SITE}/ext.libs/{renamed}"), Lib::new(renamed));
        let module = |needed| {
            image.clone().lib(
                &format!("{SITE}/ext/_ext.abi3.so"),
                Lib::new("").exports("PyInit__ext").needs(needed).rpath("$ORIGIN/../ext.libs"),
            )
        };
        case(rule, "", module(renamed), module(soname))
    };
    vec![
        case(
            "libfabric-shadowed",
            "",
            with_distributions.clone().on_path(&[OFI]),
            with_distributions.on_path(&[OFI, EFA]),
        ),
        case("libfabric-without-cuda", "", aws().with_libfabric(bare_libfabric().needs("libefa.so.1")), aws()),
        case(
            "libfabric-without-cuda",
            "",
            opens_cudart.clone(),
            opens_cudart.link(&format!("{LIB}/libcudart.so"), "libcudart.so.12"),
        ),
        case(
            "libfabric-provider-missing",
            "",
            aws().with_libfabric(bare_libfabric().text("Failed to perform cudaMemcpy")),
            aws(),
        ),
        setting("libfabric-provider-excluded", "", aws(), "FI_PROVIDER", ["^shm,efa", "EFA,shm"]),
        case("verbs-missing", "--target infiniband", base(), base().verbs()),
        case(
            "verbs-provider-missing",
            "--target infiniband",
            base().bare_verbs().provider("efa", 59, "63.1"),
            base().verbs(),
        ),
        case(
            "verbs-provider-missing",
            "--target roce",
            base().verbs().remove("/etc/libibverbs.d"),
            base().bare_verbs().provider("bnxt_re", 59, "63.1"),
        ),
        case(
            "verbs-provider-abi-mismatch",
            "--target infiniband",
            base().bare_verbs().provider("mlx5", 34, "44.0"),
            base().verbs(),
        ),
        case(
            "rdma-core-builds-mixed",
            "--target infiniband",
            base().bare_verbs().provider("mlx5", 59, "60.0"),
            base().verbs(),
        ),
        two_builds("ucx-builds-mixed", "libucp.so.0", "libucp-0a1b2c3d.so.0"),
        two_builds("nvshmem-builds-mixed", "libnvshmem_host.so.3", "libnvshmem_host-0a1b2c3d.so.3"),
    ]
}

fn loading() -> Vec<Case> {
    let on_hpcx = base().ucc("").torch(SITE, torch().needs("libucc.so.1"));
    let needs_shrink = Lib::new("").needs("libnccl.so.2").imports("ncclCommShrink");
    let with_module =
        |version| cuda_base().pypi_torch(version).lib(&format!("{SITE}/deep_ep/deep_ep_cpp.so"), needs_shrink.clone());
    let cudnn = Lib::new("libcudnn.so.9").exports("cudnnCreate");
    let two_cudnns = base()
        .lib("/opt/cudnn/libcudnn.so.9", cudnn.clone())
        .lib(&format!("{SITE}/nvidia/cudnn/lib/libcudnn.so.9"), cudnn.exports("cudnnNew"));
    let two_cudnns = two_cudnns.torch(SITE, torch().needs("libcudnn.so.9").runpath("$ORIGIN/../../nvidia/cudnn/lib"));
    let own_build = || base().versioned("/opt/nccl/lib", "libnccl.so.2", "30.7", nccl("2.30.7"));
    let multiarch = base().lib("/opt/tools/lib/x86_64-linux-gnu/libtool.so", Lib::new(""));
    let in_uv_cache = |mode| {
        cuda_base()
            .folder("/root", mode)
            .nccl_wheel("/root/.cache/uv/archive-v0/a", "2.29.7")
            .torch(SITE, torch().rpath(WHEEL_RPATH))
            .link(
                &format!("{SITE}/nvidia/nccl/lib/libnccl.so.2"),
                "/root/.cache/uv/archive-v0/a/nvidia/nccl/lib/libnccl.so.2",
            )
    };
    let sshd = || aws().program("/usr/sbin/sshd", "").env("NCCL_DEBUG", "INFO");
    vec![
        case("library-missing", "", on_hpcx.clone().remove("/opt/hpcx"), on_hpcx),
        case(
            "unresolved-symbol",
            "",
            cuda_base().nccl("2.26.5").torch(SITE, torch().imports("ncclCommShrink")),
            base().torch(SITE, torch().imports("ncclCommShrink")),
        ),
        case("unresolved-symbol", "", with_module("2.26.5"), with_module("2.29.7")),
        case("nccl-shadowed", "", base().nccl_wheel(SITE, "2.30.7").torch(SITE, torch()), base().pypi_torch("2.30.7")),
        case("cuda-library-shadowed", "", two_cudnns.clone().on_path(&["/opt/cudnn"]), two_cudnns),
        setting(
            "preload-missing",
            "",
            own_build(),
            "LD_PRELOAD",
            ["/opt/nccl/lib/libnccl.so", "/opt/nccl/lib/libnccl.so.2"],
        ),
        case(
            "path-for-other-architecture",
            "",
            multiarch.clone().on_path(&["/opt/tools/lib/aarch64-linux-gnu"]),
            multiarch.on_path(&["/opt/tools/lib/aarch64-linux-gnu", "/opt/tools/lib/x86_64-linux-gnu"]),
        ),
        case(
            "ld-cache-stale",
            "--target plain",
            own_build().conf("nccl", &["/opt/nccl/lib"]),
            own_build().conf("nccl", &["/opt/nccl/lib"]).cache(&["/opt/nccl/lib/libnccl.so.2"]),
        ),
        case(
            "ld-cache-stale",
            "",
            own_build().cache(&["/opt/nccl/lib/libnccl.so.2"]),
            own_build().conf("nccl", &["/opt/nccl/lib"]).cache(&["/opt/nccl/lib/libnccl.so.2"]),
        ),
        case(
            "ld-cache-order-matters",
            "",
            own_build().conf("nccl", &["/opt/nccl/lib"]),
            own_build().on_path(&["/opt/nccl/lib"]),
        ),
        case("stack-unreadable", "--user app", in_uv_cache(0o700), in_uv_cache(0o755)),
        case("stack-unreadable", "", in_uv_cache(0o700), in_uv_cache(0o755)),
        case(
            "layer-hides-symlink",
            "",
            base().step("COPY").file("/lib/x", ""),
            base().step("COPY").file("/usr/lib/x", ""),
        ),
        case(
            "settings-lost-over-ssh",
            "",
            sshd(),
            sshd()
                .file("/etc/nccl.conf", "NCCL_DEBUG=INFO\n")
                .file("/etc/environment", format!("LD_LIBRARY_PATH=\"{OFI}:{EFA}\"\n")),
        ),
        case("stack-unknown", "", cuda_base().lib("/opt/nccl/libnccl.so.2", nccl("2.29.7")), base()),
        case(
            "stack-unknown",
            "",
            base().lib(&format!("{LIB}/libnccl-env.so"), Lib::new("")),
            base().lib("/opt/libnccl-env.so", Lib::new("")),
        ),
    ]
}

fn versions() -> Vec<Case> {
    let system = |version| cuda_base().nccl(version);
    let for_cuda = |cuda| {
        cuda_base()
            .pypi_torch("2.29.7")
            .file(&format!("{SITE}/torch/version.py"), format!("cuda: Optional[str] = '{cuda}'\n"))
    };
    let second_wheel = |file| cuda_base().pypi_torch("2.29.7").package(SITE, "nvidia_nccl_cu13", "2.30.7", &[file]);
    vec![
        case(
            "version-pin",
            "--pin nccl==2.29.7",
            system("2.30.4").nccl_wheel(SITE, "2.29.7"),
            base().pypi_torch("2.29.7"),
        ),
        case("version-too-old-for-gpu", "--target b200", system("2.24.3"), system("2.25.1")),
        case("version-known-bad", "--target gb300,amd64", system("2.30.4"), system("2.29.7")),
        case(
            "wheel-file-collision",
            "",
            second_wheel("nvidia/nccl/lib/libnccl.so.2"),
            second_wheel("nvidia/__init__.py"),
        ),
        case("nccl-cuda-mismatch", "", for_cuda("13.0"), for_cuda("12.4")),
    ]
}

fn variables() -> Vec<Case> {
    let conf = |bad: &str, good: &str| {
        case("variable-misread", "", base().file("/etc/nccl.conf", bad), base().file("/etc/nccl.conf", good))
    };
    let with_tuner = |release| {
        let image = cuda_base().nccl(release).verbs().lib(&format!("{LIB}/libnccl-ofi-tuner.so"), Lib::new(""));
        image.env("NCCL_TUNER_PLUGIN", "libnccl-ofi-tuner.so").env("NCCL_ALGO", "Ring")
    };
    let renamed = |rule, image: Image, [bad, good]: [&str; 2]| {
        case(rule, "", image.clone().env(bad, "16"), image.env(good, "16"))
    };
    vec![
        renamed(
            "variable-fatal",
            aws(),
            ["OFI_NCCL_RDMA_MIN_POSTED_BOUNCE_BUFFERS", "OFI_NCCL_RDMA_MIN_POSTED_EAGER_BUFFERS"],
        ),
        renamed("variable-fatal", aws(), ["FI_EFA_MTU_SIZE", "FI_EFA_TX_SIZE"]),
        setting("variable-fatal", "", aws(), "OFI_NCCL_DISABLE_DMABUF", ["yes", "true"]),
        renamed("variable-misspelt", base(), ["NCCL_SOCKET_NTHREAD", "NCCL_SOCKET_NTHREADS"]),
        renamed("variable-misspelt", base(), ["NCLL_BUFFSIZE", "NCCL_VERSION"]),
        renamed("variable-misspelt", base(), ["NCCL_CHANNELS_MIN", "NCCL_INSTALL_DIR"]),
        renamed("variable-misspelt", base(), ["NCCL_NCHANNELS_MIN", "NCCL_MIN_NCHANNELS"]),
        renamed("variable-not-read", base(), ["NCCL_AGG_CHANNEL_SIZE", "NCCL_BUFFSIZE"]),
        renamed("variable-not-read", aws(), ["OFI_NCCL_DOMAIN_PER_THREAD", "OFI_NCCL_CQ_SIZE"]),
        case(
            "variable-not-read",
            "",
            base().env("NCCL_CFT_ENABLE", "1"),
            base().pypi_torch("2.31.2").env("NCCL_CFT_ENABLE", "1"),
        ),
        setting("variable-misread", "", base(), "NCCL_CUMEM_ENABLE", ["true", "1"]),
        conf("NCCL_DEBUG=\"INFO\"\n", "# a=b\nNCCL_DEBUG=INFO"),
        conf("export NCCL_DEBUG=INFO\n", "\nNCCL_DEBUG=INFO\n"),
        conf("NCCL_DEBUG=INFO\r\n", "NCCL_BUFFSIZE=1024\r\n"),
        conf("NCCL_DEBUG=INFO\nNCCL_DEBUG=WARN\n", "NCCL_DEBUG=INFO\nNCCL_DEBUG=INFO\n"),
        setting(
            "variable-unexpanded",
            "",
            base(),
            "LD_LIBRARY_PATH",
            ["/opt/lib:$(LD_LIBRARY_PATH)", "/usr/$LIB:${ORIGIN}/lib"],
        ),
        setting("infiniband-disabled", "--target infiniband", base().verbs(), "NCCL_IB_DISABLE", ["1", "0"]),
        setting("infiniband-disabled", "--target roce", base().verbs(), "NCCL_NET", ["Socket", "IB"]),
        setting("infiniband-disabled-in-image", "", base(), "NCCL_IB_DISABLE", ["1", "0"]),
        setting("peer-to-peer-disabled", "", base(), "NCCL_P2P_DISABLE", ["1", "0"]),
        setting("socket-interface-baked-in", "", base(), "NCCL_SOCKET_IFNAME", ["eth0", "^docker,lo,veth"]),
        setting("socket-loopback-eligible", "", base(), "NCCL_SOCKET_IFNAME", ["^docker0,local", "^lo,docker0"]),
        setting("efa-protocol-forced", "", aws(), "NCCL_PROTO", ["Simple,LL128", "^LL128"]),
        renamed("efa-provider-switched-off", aws(), ["RDMAV_HUGEPAGES_SAFE", "FI_EFA_USE_HUGE_PAGE"]),
        case("efa-tuner-refuses-setting", "--target infiniband", with_tuner("2.20.5"), with_tuner("2.21.5")),
        renamed("efa-defaults-displaced", aws(), ["NCCL_BUFFSIZE", "NCCL_NTHREADS"]),
    ]
}

fn ucc() -> Vec<Case> {
    let tuned =
        |config| base().ucc(config).env("UCC_TL_NCCL_TUNE", "allreduce:cuda:inf").env("OMPI_MCA_coll_ucc_enable", "1");
    let shipped = "OMPI_UCC_CL_BASIC_TLS=^sharp,nccl,mlx5\n";
    vec![
        case("ucc-transport-excluded", "", tuned(shipped), tuned(shipped).env("UCC_CONFIG_FILE", "")),
        case(
            "ucc-transport-excluded",
            "",
            tuned(shipped).env("UCC_CL_BASIC_TLS", "ucp,nccl"),
            tuned(shipped).env("OMPI_UCC_CL_BASIC_TLS", "ucp,nccl"),
        ),
        case("ucc-transport-excluded", "", tuned(shipped), tuned(shipped).file("/root/ucc.conf", "; the user's own\n")),
        setting(
            "ucc-transport-excluded",
            "",
            tuned(shipped),
            "UCC_TL_NCCL_TUNE",
            ["bcast:0#allreduce:90", "allreduce:0"],
        ),
        case(
            "ucc-config-unparsable",
            "",
            tuned("UCC_TLS=ucp\nUCC_TLS=all\n"),
            tuned("UCC_TL_UCP_TUNE=0\n[team_size=2]\nUCC_TL_UCP_TUNE=inf\n"),
        ),
        case("ucc-transport-unloadable", "", tuned("").remove("/opt/hpcx/ucc/lib/ucc/libucc_tl_nccl.so"), tuned("")),
        setting("ucc-not-enabled", "", tuned(""), "OMPI_MCA_coll_ucc_enable", ["0", "1"]),
    ]
}

fn driver() -> Vec<Case> {
    let compat = base().versioned("/usr/local/cuda/compat", "libcuda.so.1", "x", Lib::new("libcuda.so.1"));
    let stubs = base().lib("/usr/local/cuda/lib64/stubs/libcuda.so", Lib::new("libcuda.so.1"));
    let own_driver = |folder: &str| base().lib(&format!("{folder}/libcuda.so.535.54.03"), Lib::new("libcuda.so.1"));
    vec![
        case(
            "driver-path-missing",
            "--target gke",
            base().env("LD_LIBRARY_PATH", "/usr/local/cuda/lib64").conf("nvidia", &["/usr/local/nvidia/lib64"]),
            base(),
        ),
        case("driver-not-requested", "--target enroot", base().without_env("NVIDIA_VISIBLE_DEVICES"), base()),
        setting(
            "driver-not-requested",
            "--target enroot",
            base(),
            "NVIDIA_DRIVER_CAPABILITIES",
            ["utility,video", "all"],
        ),
        case(
            "driver-stub-first",
            "",
            stubs.clone().conf("cuda", &["/usr/local/cuda/lib64/stubs"]),
            stubs.env("LIBRARY_PATH", "/usr/local/cuda/lib64/stubs"),
        ),
        case(
            "driver-compat-first",
            "",
            compat.clone().conf("cuda-compat", &["/usr/local/cuda/compat"]),
            compat.clone(),
        ),
        case("driver-compat-first", "", compat.clone().on_path(&["/usr/local/cuda/compat"]), compat),
        case("driver-baked-in", "", own_driver(LIB), own_driver("/opt/unused")),
    ]
}

fn python() -> Vec<Case> {
    let venv = || cuda_base().python();
    let old = || Lib::new("libshared.so.1").exports("old_call");
    let new = || old().exports("new_call");
    let beta = || venv().bundling("beta", "new_call", new());
    let with_module = |file: &str, module| {
        venv().wheel("fast", "1.0", &[], "from . import _core\n").lib(&format!("{SITE}/fast/{file}"), module)
    };
    let needs_gl = || with_module("_core.abi3.so", extension("_core").needs("libGL.so.1"));
    let gl = |folder: &str| needs_gl().lib(&format!("{folder}/libGL.so.1"), Lib::new("libGL.so.1"));
    let for_python = |tag: &str| with_module(&format!("_core.cpython-{tag}-x86_64-linux-gnu.so"), extension("_core"));
    let jax = |jaxlib: &str| venv().wheel("jax", "0.10.2", &["jaxlib>=0.10.1"], "").wheel("jaxlib", jaxlib, &[], "");
    let user = || venv().wheel("user", "1.0", &["used>=2; sys_platform == 'linux'"], "import used\n");
    let cpu_jax = || jax("0.10.2").file(&format!("{SITE}/jaxlib/version.py"), "");
    vec![
        case("interpreter-broken", "", venv().remove("/usr/bin/python3.12"), venv()),
        case("module-unloadable", "", needs_gl(), gl(LIB)),
        case("module-unloadable", "", gl("/opt/gl"), gl("/opt/gl").on_path(&["/opt/gl"])),
        case("module-unloadable", "", for_python("311"), for_python("312")),
        case("module-unloadable", "", venv().bundling("beta", "new_call", old()), beta()),
        case("package-mismatch", "", jax("0.7.2"), jax("0.10.1+cuda13")),
        case("package-mismatch", "", user(), user().wheel("used", "2.1", &[], "")),
        case(
            "framework-cpu-only",
            "",
            cpu_jax(),
            cpu_jax().file(&format!("{SITE}/jax_plugins/xla_cuda13/__init__.py"), ""),
        ),
        case(
            "library-shadowed",
            "",
            beta().lib("/opt/old/libshared.so.1", old()).on_path(&["/opt/old"]),
            beta().lib("/opt/old/libshared.so.1", old()),
        ),
        case(
            "import-order-matters",
            "",
            beta().bundling("alpha", "old_call", old()),
            beta().bundling("alpha", "old_call", new()),
        ),
    ]
}

fn gpus() -> Vec<Case> {
    let hopper = || with_kernels("sm_90");
    let for_amd = || with_ops(extension("_C").hip(&[bundle(&["gfx942"])]));
    let only_ptx = |isa: &str| with_kernels(&format!("sm_80 compute_80@{isa}"));
    let newer_ptxas = with_triton().program("/usr/local/cuda/bin/ptxas", cuda_compiler("13.0"));

    vec![
        case("platform-mismatch", "--target gb200", base(), for_arm("sm_100")),
        case("gpu-vendor-mismatch", "--target mi300x", hopper(), for_amd()),
        case("gpu-vendor-mismatch", "--target h100", for_amd(), hopper()),
        case("gpu-code-missing", "--target b300", with_kernels("sm_90 sm_100a"), with_kernels("sm_90 sm_100f")),
        setting("gpu-code-missing", "--target h100", hopper(), "CUDA_FORCE_PTX_JIT", ["1", "0"]),
        case("gpu-ptx-too-new", "--target h100 --driver 580.65.06", only_ptx("9.2"), only_ptx("9.0")),
        case("gpu-code-jit-only", "--target b200", with_torch_for("sm_90 compute_90@8.7"), with_torch_for("sm_100")),
        case("jit-toolchain-missing", "", with_triton().remove("/usr/bin/gcc"), with_triton()),
        case("jit-toolchain-missing", "", with_triton().remove("/usr/include/python3.12"), with_triton()),
        case(
            "jit-compiler-too-old",
            "--target b300",
            newer_ptxas.clone(),
            newer_ptxas.env("TRITON_PTXAS_PATH", "/usr/local/cuda/bin/ptxas"),
        ),
        case("jit-cache-unusable", "--user 4242", with_triton(), with_triton().env("TRITON_CACHE_DIR", "/tmp/triton")),
        setting("gpu-debug-setting", "", base(), "CUDA_LAUNCH_BLOCKING", ["1", "0"]),
        case("gpu-devices-fixed", "", base().env("CUDA_VISIBLE_DEVICES", "0"), base()),
    ]
}

fn transports() -> Vec<Case> {
    let rule = "transport-unavailable";
    let nixl = || cuda_base().verbs().python().ucx().nixl();
    let on_efa = nixl().amazon_libfabric();
    let nvshmem = cuda_base().verbs().python().nvshmem_user(NVSHMEM).amazon_libfabric().on_path(&[EFA]);
    let by_libfabric =
        nvshmem.clone().env("NVSHMEM_REMOTE_TRANSPORT", "libfabric").env("NVSHMEM_LIBFABRIC_PROVIDER", "efa");
    let moved = cuda_base().open_mpi("/build/ompi");
    let two_plugins = aws().ofi("/opt/newer/lib", "1.22.0", &["libnccl-net.so"]).conf("newer", &["/opt/newer/lib"]);
    let compat = |version| {
        let folder = "/usr/local/cuda-13.0/compat";
        base()
            .versioned(folder, "libcuda.so", version, Lib::new("libcuda.so.1"))
            .link(&format!("{folder}/libcuda.so.1"), "libcuda.so")
            .on_path(&[folder])
    };
    vec![
        setting(rule, "", nixl(), "NIXL_PLUGIN_DIR", ["/opt/gone", &format!("{NIXL}/plugins")]),
        setting(rule, "--target infiniband", nixl(), "UCX_TLS", ["tcp,cuda", "rc,cuda"]),
        case(rule, "--target aws-efa", on_efa.clone(), on_efa.on_path(&[EFA])),
        case(rule, "--target aws-efa", nvshmem, by_libfabric),
        case(rule, "", moved.clone(), moved.env("OPAL_PREFIX", MPI)),
        case("plugin-builds-mixed", "", two_plugins, aws().ofi("/opt/newer/lib", "1.22.0", &["libnccl-net.so"])),
        case("driver-compat-first", "--driver 580.105.08", compat("580.95.05"), compat("580.126.09")),
        case(
            "driver-baked-in",
            "",
            base().program("/usr/bin/nvidia-smi", Lib::new("").bytes()),
            base().file("/usr/bin/nvidia-smi", ""),
        ),
    ]
}

pub fn all() -> Vec<Case> {
    [plugins, fabrics, loading, versions, variables, ucc, driver, python, gpus, transports]
        .iter()
        .flat_map(|group| group())
        .collect()
}
