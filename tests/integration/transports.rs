//! UCX, NIXL, NVSHMEM and Open MPI, and other libraries that are opened once a job runs.

use serde_json::json;

use crate::gpus::gives;
use crate::support::*;

const ASKED: &str = "error transport-unavailable";
const LIKELY: &str = "warning transport-unavailable";
const IB: &str = "--target infiniband";

fn python() -> Image {
    cuda_base().verbs().python()
}

fn inference() -> Image {
    python().ucx().nixl()
}

#[test]
fn ucx_needs_its_modules_and_settings_that_allow_them() {
    let config = |text: &str| inference().file("/opt/ucx/etc/ucx/ucx.conf", text);
    gives(&[
        (inference(), IB, ""),
        (inference().remove(&format!("{UCX}/ucx/libuct_cuda.so.0")), "", LIKELY),
        (inference().remove(&format!("{UCX}/ucx/libuct_ib.so.0")), "", ""),
        (inference().remove(&format!("{UCX}/ucx/libuct_ib.so.0")), IB, LIKELY),
        (inference().remove("/etc/libibverbs.d/mlx5.driver"), IB, LIKELY),
        (inference().env("UCX_TLS", "rc,sm"), IB, LIKELY),
        (inference().env("UCX_TLS", "^gdr_copy,dc"), IB, ""),
        (inference().env("UCX_NET_DEVICES", "eth0"), IB, LIKELY),
        (inference().env("UCX_NET_DEVICES", "mlx5_0:1,eth0"), IB, ""),
        (config("UCX_TLS=^ib\n"), IB, LIKELY),
        (config("UCX_TLS=^ib\n").env("UCX_TLS", "all"), IB, ""),
        (config("[Grace]\nCPU model=Grace\nUCX_TLS=^ib\n"), IB, ""),
    ]);
}

#[test]
fn one_that_nothing_asks_for_is_a_row_and_no_finding() {
    let broken = inference().env("UCX_TLS", "tcp");
    let beside_vllm = broken.clone().wheel("vllm", "0.11.0", &[], "");
    let serving = beside_vllm.clone().set("Cmd", vec!["vllm", "serve", "--kv-transfer-config=NixlConnector"]);
    gives(&[
        (cuda_base().ucx(), IB, ""),
        (beside_vllm.clone(), IB, ""),
        (broken.env("NVIDIA_BUILD_ID", "1"), IB, ""),
        (serving, "", ASKED),
    ]);
    let rows = beside_vllm.lint(&[]).image()["transports"].take();
    let row = rows.as_array().unwrap().iter().find(|row| row["component"] == "nixl").unwrap();
    assert_eq!([&row["used"], &row["version"]], [&json!(false), &json!("1.4.0")]);
    assert_eq!(row["readiness"]["infiniband"], "tcp-fallback");
    let host_only = inference().env("UCX_TLS", "rc");
    host_only.run(&["IMAGE"]).says(&["NIXL 1.4.0", "host memory only"]);
}

#[test]
fn nixl_takes_libfabric_on_efa() {
    let on_efa = || inference().amazon_libfabric();
    let built_elsewhere =
        on_efa().on_path(&[EFA]).versioned("/opt/own/lib", "libfabric.so.1", "30.0", libfabric()).lib(
            &format!("{NIXL}/plugins/libplugin_LIBFABRIC.so"),
            Lib::new("").needs("libfabric.so.1").runpath("/opt/own/lib"),
        );
    gives(&[
        (on_efa(), "--target aws-efa", LIKELY),
        (on_efa(), IB, ""),
        (on_efa().on_path(&[EFA]), "--target aws-efa", ""),
        (on_efa().on_path(&[EFA]).env("FI_PROVIDER", "tcp"), "--target aws-efa", LIKELY),
        (built_elsewhere, "--target aws-efa", "warning libfabric-shadowed"),
    ]);
}

#[test]
fn rusts_bindings_need_nixls_c_library_by_name() {
    let dynamo = inference()
        .package(SITE, "ai_dynamo_runtime", "1.0", &[])
        .lib(&format!("{SITE}/dynamo/_core.abi3.so"), extension("_core").text("libnixl_capi.so"))
        .lib(&format!("{NIXL}/libnixl_capi.so"), Lib::new("libnixl_capi.so"));
    gives(&[(dynamo.clone(), "", ASKED), (dynamo.on_path(&[NIXL]), "", "")]);
}

#[test]
fn nvshmem_opens_the_transport_that_is_named() {
    let user = || python().nvshmem_user(NVSHMEM);
    let on_efa = || user().amazon_libfabric().on_path(&[EFA]).env("NVSHMEM_REMOTE_TRANSPORT", "LIBFABRIC");
    let own_build = |release| python().nvshmem_user("/opt/own").lib("/opt/own/libnvshmem_host.so.3", nvshmem(release));
    let renamed_ucx =
        user().nixl().ucx().lib(&format!("{NIXL}/libucp-0123abcd.so.0"), Lib::new("").needs("libucs.so.0"));
    let renamed_ucx = renamed_ucx.lib(
        &format!("{NIXL}/plugins/libplugin_UCX.so"),
        Lib::new("").needs("libucp-0123abcd.so.0").rpath("$ORIGIN/.."),
    );
    gives(&[
        (user(), IB, ""),
        (user(), "--target aws-efa", LIKELY),
        (user().env("NVSHMEM_IB_ENABLE_IBGDA", "1"), IB, ASKED),
        (user().env("NVSHMEM_REMOTE_TRANSPORT", "libfabric"), "", ASKED),
        (on_efa(), "--target aws-efa", ASKED),
        (on_efa().env("NVSHMEM_LIBFABRIC_PROVIDER", "efa"), "--target aws-efa", ""),
        (own_build("3.6.5").on_path(&[NVSHMEM]), "", "warning nvshmem-builds-mixed"),
        (own_build("3.4.5").on_path(&[NVSHMEM]), "", ""),
        (renamed_ucx.env("NVSHMEM_REMOTE_TRANSPORT", "ucx"), "", "warning ucx-builds-mixed"),
    ]);
}

#[test]
fn open_mpi_is_judged_for_what_its_settings_ask() {
    let mpi = || cuda_base().verbs().open_mpi(MPI);
    let in_file = |text: &str| mpi().file("/opt/ompi/etc/openmpi-mca-params.conf", text);
    gives(&[
        (mpi(), IB, ""),
        (mpi().env("OMPI_MCA_pml", "ucx"), "", ASKED),
        (mpi().env("OMPI_MCA_pml", "^ucx"), IB, ""),
        (mpi().ucx().env("OMPI_MCA_pml", "ucx"), IB, ""),
        (mpi().ucx().env("OMPI_MCA_pml", "ucx").env("UCX_TLS", "tcp"), IB, ASKED),
        (in_file("# ours\npml = ucx\n"), "", LIKELY),
        (in_file("pml = ucx\n").env("OMPI_MCA_pml", "ob1"), "", ""),
        (mpi().env("OMPI_MCA_opal_cuda_support", "true"), "", ASKED),
        (mpi().env("OMPI_MCA_opal_cuda_support", "0"), "", ""),
    ]);
}

#[test]
fn rccl_asks_for_the_plugin_that_its_own_strings_name() {
    let outcome = |strings: &[&str]| {
        let rccl = strings.iter().fold(Lib::new("librccl.so.1").text("RCCL version : 2.27.7"), |lib, it| lib.text(it));
        let image = cuda_base().lib(&format!("{LIB}/librccl.so.1"), rccl);
        let image = image.lib(&format!("{LIB}/librccl-net.so"), net_plugin("librccl-net.so", 9..=10));
        image.lint(&[]).stack("system")["outcome"].clone()
    };
    assert_eq!([outcome(&["no libnccl-net.so was found"]), outcome(&["libnccl-net.so"])], ["plugin", "builtin"]);
}

#[test]
fn what_is_opened_later_can_break_a_healthy_start() {
    let torch = || cuda_base().python().nccl_wheel(SITE, "2.29.7");
    let needing =
        |lib: Lib| lib.needs("libnccl.so.2").rpath("$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/cudnn/lib");
    let with_cupy = |record: &str| {
        let wheels = format!("{SITE}/nvidia/nccl/lib/libnccl.so.2");
        let image = torch().lib(&wheels, nccl("2.29.7").exports("ncclNew")).nccl("2.29.3");
        let image = image.torch(SITE, needing(Lib::new("libtorch_cuda.so").imports("ncclNew")));
        let record = format!(r#"{{"nccl": {{{record}"filenames": ["libnccl.so.2.29.3"]}}}}"#);
        image.file(&format!("{SITE}/cupy/.data/_wheel.json"), record)
    };
    let wheel = format!("{SITE}/nvidia/cudnn/lib");
    let cudnn = torch()
        .torch(SITE, needing(Lib::new("libtorch_cuda.so").needs("libcudnn.so.8")))
        .lib(&format!("{wheel}/libcudnn.so.8"), Lib::new("libcudnn.so.8").runpath("$ORIGIN"))
        .lib(&format!("{wheel}/libcudnn_cnn_train.so.8"), Lib::new("libcudnn_cnn_train.so.8"))
        .lib("/opt/old/libcudnn_cnn_train.so.8", Lib::new("libcudnn_cnn_train.so.8").imports("of_the_old_release"));
    gives(&[
        (with_cupy(""), "", "warning import-order-matters"),
        (with_cupy(r#""min_pypi_version": "2.16.5", "#), "", ""),
        (cudnn.clone().on_path(&["/opt/old"]), "", "warning cuda-library-shadowed"),
        (cudnn, "", ""),
    ]);
}

#[test]
fn a_nodes_driver_may_need_a_later_c_library() {
    let sandbox = Sandbox::new();
    let image = base().lib(&format!("{LIB}/libc.so.6"), Lib::new("libc.so.6").defines_version("GLIBC_2.34"));
    let faults = |version: &str| {
        sandbox.write("node/lib64/libcuda.so.1", Lib::new("libcuda.so.1").needs_version("libc.so.6", version).bytes());
        sandbox.lint(&sandbox.add(&image), &["--target=gke", "--mount=node:/usr/local/nvidia"]).faults()
    };
    assert_eq!([faults("GLIBC_2.38"), faults("GLIBC_2.34")], [vec!["unresolved-symbol"], vec![]]);
}
