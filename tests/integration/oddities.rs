//! What stock images really look like. None of it may give an error or a warning.

use crate::support::*;

macro_rules! harmless {
    ($($name:ident $(on $target:literal)?: $image:expr;)*) => {$(
        #[test]
        fn $name() {
            let run = $image.lint(&[$("--target", $target)?]).exits(0).has_faults(&[]);
            assert_ne!(run.image()["stacks"], serde_json::json!([]));
        }
    )*};
}

fn compat() -> Image {
    base()
        .lib("/usr/local/cuda-12.9/compat/libcuda.so.575.51.03", Lib::new("libcuda.so.1"))
        .link("/usr/local/cuda-12.9/compat/libcuda.so.1", "libcuda.so.575.51.03")
        .link("/usr/local/cuda", "cuda-12.9")
}

fn needs_driver() -> Image {
    base()
        .torch(SITE, torch().needs("libcuda.so.1").needs("libnvidia-ml.so.1").imports("cuInit").imports("nvmlInit_v2"))
}

harmless! {
    gke_folders_are_searched_and_absent: base().conf("nvidia", &["/usr/local/nvidia/lib", "/usr/local/nvidia/lib64"]);
    driver_libraries_are_injected: needs_driver();
    driver_libraries_are_taken_for_granted on "plain": needs_driver();
    driver_libraries_are_bound_by_apptainer on "apptainer": needs_driver();
    compat_folder_is_searched_and_absent: base().env("LD_LIBRARY_PATH", "/usr/local/cuda/compat/lib");
    compat_driver_is_dormant: compat();
    compat_driver_is_only_in_the_shipped_cache: compat().cache(&["/usr/local/cuda-12.9/compat/libcuda.so.1"]);
    compat_driver_is_added_only_for_an_old_host: compat().entrypoint("if [ \"$(cut -d. -f1 /sys/module/nvidia/version)\" -lt 575 ]; then export LD_LIBRARY_PATH=/usr/local/cuda/compat:$LD_LIBRARY_PATH; fi");
    stubs_are_on_the_linkers_path: base().lib("/usr/local/cuda/lib64/stubs/libcuda.so", Lib::new("libcuda.so.1")).env("LIBRARY_PATH", "/usr/local/cuda/lib64/stubs");
    a_path_ends_in_a_colon: aws().env("LD_LIBRARY_PATH", &format!("{OFI}:{EFA}:"));
    both_architectures_and_layouts_are_listed: aws().on_path(&["/opt/amazon/ofi-nccl/lib/aarch64-linux-gnu", "/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu", "/opt/amazon/ofi-nccl/lib64", "/usr/lib/aarch64-linux-gnu"]);
    amazons_folders_await_a_mount: base().on_path(&[OFI, EFA]).conf("aws-efa", &[OFI, EFA]);
    amazons_folders_get_their_mount on "aws-efa-host": base().on_path(&[OFI, EFA]);
    infiniband_needs_no_plugin on "infiniband": base().verbs();
    gib_comes_from_the_node on "gke-gib": base();
    tcpxo_brings_its_own_nccl on "gke-tcpxo": base();
    a_plugin_lacks_the_newest_abi: aws().with_ofi(net_plugin("libnccl-net-ofi.so", 6..=6).text("NET/OFI Initializing aws-ofi-nccl 1.21.1").text("Configuring AWS-specific options"));
    there_is_a_plugin_for_each_fabric: ngc().on_path(&[NGC_OFI]).env("NCCL_NET_PLUGIN", "aws-ofi");
    a_plugin_is_dormant on "infiniband": ngc();
    an_unused_plugin_lacks_its_dependencies: aws().lib(&format!("{HPCX}/libnccl-net.so"), net_plugin("libnccl-net.so", 6..=9).text("Plugin Path : %s").needs("libsharp.so"));
    unused_transports_lack_theirs: base().pypi_torch("2.29.7").lib(&format!("{SITE}/nvidia/nvshmem/lib/nvshmem_transport_ucx.so.3"), Lib::new("").needs("libucp.so.0")).lib(&format!("{SITE}/other/libbackend.so"), Lib::new("").needs("libmlx5.so.1"));
    each_venv_has_its_own_nccl: base().pypi_torch("2.30.7").nccl_wheel("/opt/worker/lib/python3.12/site-packages", "2.29.3");
    the_wheel_is_not_the_one_that_torch_pins: base().pypi_torch("2.30.7").file(&format!("{SITE}/torch-2.11.0.dist-info/METADATA"), "Requires-Dist: nvidia-nccl-cu12==2.28.9\n");
    nccl_is_for_another_cuda_minor: base().torch(SITE, torch().needs("libcudart.so.12")).lib(&format!("{LIB}/libcudart.so.12"), Lib::new("libcudart.so.12")).file(&format!("{SITE}/torch/version.py"), "cuda = '12.4'\n");
    the_wheel_has_no_unversioned_link: cuda_base().pypi_torch("2.29.7");
    libmlx5_lacks_the_newest_version on "infiniband": base().verbs().lib(&format!("{LIB}/libmlx5.so.1.5.63.1"), Lib::new("libmlx5.so.1").defines_version("MLX5_1.24"));
    a_driver_file_names_an_absent_provider on "infiniband": base().verbs().file("/etc/libibverbs.d/vmw_pvrdma.driver", "driver vmw_pvrdma\n");
    libfabrics_suffix_is_not_its_release: aws().remove(&format!("{EFA}/libfabric.so.1.32.0")).versioned(EFA, "libfabric.so.1", "19.0", libfabric()).with_ofi(ofi("libnccl-net-ofi.so", "1.6.0"));
    nccl_version_is_stale: base().env("NCCL_VERSION", "2.21.5-1").env("NV_LIBNCCL_PACKAGE_VERSION", "2.21.5-1").env("AWS_OFI_NCCL_VERSION", "1.0");
    nccl_is_preloaded: base().lib("/opt/nccl/build/lib/libnccl.so", nccl("2.30.7")).env("LD_PRELOAD", "/opt/nccl/build/lib/libnccl.so");
    mpirun_is_a_script: aws().program("/opt/amazon/openmpi/bin/mpirun", "#!/bin/bash\n/opt/amazon/openmpi/bin/mpirun.real \"$@\"\n").set("Cmd", vec!["/opt/amazon/openmpi/bin/mpirun"]);
    aws_containers_settings: aws().file("/etc/nccl.conf", "NCCL_DEBUG=INFO\nNCCL_SOCKET_IFNAME=^docker0,lo\n").env("OMPI_MCA_pml", "^ucx").env("PMIX_MCA_gds", "hash").env("NCCL_ASYNC_ERROR_HANDLING", "1").env("TORCH_NCCL_USE_COMM_NONBLOCKING", "0");
    old_and_empty_and_repeated_entries: base().env("OLD_LIBRARY_PATH", "/usr/local/cuda/lib64/stubs").env("OLD_LD_LIBRARY_PATH", "").on_path(&["/opt/x", "/opt/x"]);
    the_wheels_cudnn_is_put_first: base().lib(&format!("{LIB}/libcudnn.so.9"), Lib::new("libcudnn.so.9")).lib(&format!("{SITE}/nvidia/cudnn/lib/libcudnn.so.9"), Lib::new("libcudnn.so.9").exports("cudnnNew")).torch(SITE, torch().needs("libcudnn.so.9")).on_path(&[&format!("{SITE}/nvidia/cudnn/lib")]);
    distribution_libfabric_on_infiniband on "infiniband": base().verbs().versioned(LIB, "libfabric.so.1", "17.0", bare_libfabric());
}
