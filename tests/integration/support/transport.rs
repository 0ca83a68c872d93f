//! Stand-ins for UCX, NIXL, NVSHMEM and Open MPI, laid out as the real ones are.

use super::{Image, Lib, SITE, extension};

pub const UCX: &str = "/opt/ucx/lib";
pub const NIXL: &str = "/opt/venv/lib/python3.12/site-packages/nixl/lib";
pub const NVSHMEM: &str = "/opt/venv/lib/python3.12/site-packages/nvidia/nvshmem/lib";
pub const MPI: &str = "/opt/ompi";

pub fn nvshmem(release: &str) -> Lib {
    Lib::new("libnvshmem_host.so.3").text(&format!("NVSHMEM v{release}")).rpath("$ORIGIN")
}

impl Image {
    /// With the modules for CUDA and InfiniBand, and on the loader's list.
    pub fn ucx(self) -> Self {
        self.step("RUN make -C ucx install")
            .lib(&format!("{UCX}/libucs.so.0"), Lib::new("libucs.so.0"))
            .lib(&format!("{UCX}/libucp.so.0"), Lib::new("libucp.so.0").needs("libucs.so.0").runpath("$ORIGIN"))
            .lib(&format!("{UCX}/ucx/libuct_cuda.so.0"), Lib::new("").needs("libcuda.so.1"))
            .lib(&format!("{UCX}/ucx/libuct_ib.so.0"), Lib::new("").needs("libibverbs.so.1"))
            .on_path(&[UCX])
    }

    /// Its backends use the system's UCX and libfabric.
    pub fn nixl(self) -> Self {
        self.wheel("nixl", "1.4.0", &[], "from . import _bindings\n")
            .lib(
                &format!("{SITE}/nixl/_bindings.abi3.so"),
                extension("_bindings").needs("libnixl.so").rpath("$ORIGIN/lib"),
            )
            .lib(&format!("{NIXL}/libnixl.so"), Lib::new("libnixl.so"))
            .lib(&format!("{NIXL}/plugins/libplugin_UCX.so"), Lib::new("").needs("libucp.so.0"))
            .lib(&format!("{NIXL}/plugins/libplugin_LIBFABRIC.so"), Lib::new("").needs("libfabric.so.1"))
    }

    /// The wheel, and an extension that was built against the copy in `built_with`.
    pub fn nvshmem_user(self, built_with: &str) -> Self {
        let module = |name: &str| format!("{NVSHMEM}/nvshmem_transport_{name}.so.3");
        self.wheel("moe", "1.0", &[], "from . import _C\n")
            .lib(&format!("{SITE}/moe/_C.abi3.so"), extension("_C").needs("libnvshmem_host.so.3").runpath(built_with))
            .lib(&format!("{NVSHMEM}/libnvshmem_host.so.3"), nvshmem("3.4.5"))
            .lib(&module("ibrc"), Lib::new(""))
            .lib(&module("ucx"), Lib::new("").needs("libucp.so.0"))
            .lib(&module("libfabric"), Lib::new("").needs("libfabric.so.1"))
    }

    /// Release 4, in [`MPI`] and on `PATH`.
    pub fn open_mpi(self, built_for: &str) -> Self {
        let folders = [built_for, "${exec_prefix}/bin", "${prefix}/etc", "${exec_prefix}/lib", "${libdir}/openmpi"];
        let base = folders.iter().fold(Lib::new("libopen-pal.so.40"), |lib, folder| lib.text(folder));
        let main = Lib::new("libmpi.so.40").needs("libopen-pal.so.40").runpath("$ORIGIN");
        self.step("RUN tar xf openmpi.tar")
            .program(&format!("{MPI}/bin/mpirun"), Lib::new("").bytes())
            .lib(&format!("{MPI}/lib/libmpi.so.40"), main)
            .lib(&format!("{MPI}/lib/libopen-pal.so.40"), base)
            .lib(&format!("{MPI}/lib/openmpi/mca_pml_ob1.so"), Lib::new(""))
            .lib(&format!("{MPI}/lib/openmpi/mca_pml_ucx.so"), Lib::new("").needs("libucp.so.0"))
            .env("PATH", &format!("{MPI}/bin:/usr/bin"))
    }
}
