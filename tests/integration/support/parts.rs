//! Stand-ins for what GPU images are made of. Each has the real one's names, dependencies and marker strings.

use super::{Image, Lib};

pub const LIB: &str = "/usr/lib/x86_64-linux-gnu";
pub const OFI: &str = "/opt/amazon/ofi-nccl/lib";
pub const NGC_OFI: &str = "/opt/amazon/aws-ofi-nccl/lib";
pub const EFA: &str = "/opt/amazon/efa/lib";
pub const HPCX: &str = "/opt/hpcx/nccl_rdma_sharp_plugin/lib";
pub const VENV: &str = "/opt/venv";
pub const SITE: &str = "/opt/venv/lib/python3.12/site-packages";
pub const WHEEL_RPATH: &str = "$ORIGIN/../../nvidia/nccl/lib:$ORIGIN";
pub const CUDA_PATH: &str = "/usr/local/cuda/compat/lib:/usr/local/nvidia/lib:/usr/local/nvidia/lib64";

pub fn nccl(version: &str) -> Lib {
    nccl_for_cuda(version, "12.9")
}

pub fn nccl_for_cuda(version: &str, cuda: &str) -> Lib {
    let lib = Lib::new("libnccl.so.2")
        .text(&format!("NCCL version {version}+cuda{cuda}"))
        .text("NCCL version %s")
        .exports("ncclAllReduce");
    if version >= "2.27" { lib.exports("ncclCommShrink") } else { lib }
}

pub fn net_plugin(soname: &str, abis: std::ops::RangeInclusive<u32>) -> Lib {
    abis.fold(Lib::new(soname), |lib, abi| lib.exports(&format!("ncclNetPlugin_v{abi}")))
}

pub fn ofi_without_aws(soname: &str, release: &str) -> Lib {
    let lib = net_plugin(soname, 4..=11).text(&format!("NET/OFI Initializing aws-ofi-nccl {release}"));
    lib.needs_version("libfabric.so.1", "FABRIC_1.7").imports("fi_getinfo")
}

pub fn ofi(soname: &str, release: &str) -> Lib {
    ofi_without_aws(soname, release).text("Configuring AWS-specific options")
}

/// With neither the efa provider nor CUDA support.
pub fn bare_libfabric() -> Lib {
    Lib::new("libfabric.so.1").exports("fi_getinfo").defines_version("FABRIC_1.6").defines_version("FABRIC_1.7")
}

pub fn libfabric() -> Lib {
    bare_libfabric().needs("libefa.so.1").needs("libibverbs.so.1").text("Failed to perform cudaMemcpy")
}

pub fn torch() -> Lib {
    Lib::new("libtorch_cuda.so").needs("libnccl.so.2").imports("ncclAllReduce")
}

/// As nvidia/cuda leaves it, without NCCL.
pub fn cuda_base() -> Image {
    let image = Image::empty()
        .step("ADD rootfs.tar /")
        .folder(LIB, 0o755)
        .link("/lib", "usr/lib")
        .file("/etc/debian_version", "12\n");
    let image = image
        .file("/etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n")
        .file("/etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n");
    image
        .env("LD_LIBRARY_PATH", CUDA_PATH)
        .env("NVIDIA_VISIBLE_DEVICES", "all")
        .env("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
}

pub fn base() -> Image {
    cuda_base().nccl("2.29.7")
}

/// The EFA stack is installed, and on no search path.
pub fn dormant_aws() -> Image {
    base().verbs().amazon_libfabric().ofi(OFI, "1.21.1", &["libnccl-net-ofi.so", "libnccl-net.so"])
}

pub fn aws() -> Image {
    dormant_aws().on_path(&[OFI, EFA])
}

/// The fault of NeMo RL v0.5.0.
pub fn efa_fault() -> Image {
    cuda_base().nccl("2.29.7").verbs().amazon_libfabric().ofi(NGC_OFI, "1.14.0", &["libnccl-net.so"])
}

/// HPC-X's plugin is in the cache, and the EFA plugin has a vendor's name.
pub fn ngc() -> Image {
    let image = cuda_base().nccl("2.26.5").verbs().amazon_libfabric().hpcx().ofi(
        NGC_OFI,
        "1.14.0",
        &["libnccl-net-aws-ofi.so"],
    );
    image.conf("hpcx", &[HPCX]).conf("efa", &[EFA])
}

impl Image {
    /// A file, and its SONAME link beside it.
    pub fn versioned(self, folder: &str, soname: &str, suffix: &str, lib: Lib) -> Self {
        self.lib(&format!("{folder}/{soname}.{suffix}"), lib)
            .link(&format!("{folder}/{soname}"), &format!("{soname}.{suffix}"))
    }

    pub fn nccl(self, version: &str) -> Self {
        self.step("RUN apt-get install libnccl2").versioned(LIB, "libnccl.so.2", &version[2..], nccl(version))
    }

    pub fn bare_verbs(self) -> Self {
        let verbs = Lib::new("libibverbs.so.1")
            .defines_version("IBVERBS_PRIVATE_59")
            .text("/etc/libibverbs.d")
            .text(&format!("{LIB}/libibverbs/lib%s-rdmav59.so"));
        self.step("RUN apt-get install rdma-core").versioned(LIB, "libibverbs.so.1", "16.63.1", verbs)
    }

    pub fn provider(self, name: &str, abi: u32, release: &str) -> Self {
        let soname = format!("lib{name}.so.1");
        let image = self.versioned(
            LIB,
            &soname,
            &format!("5.{release}"),
            Lib::new(&soname).needs_version("libibverbs.so.1", &format!("IBVERBS_PRIVATE_{abi}")),
        );
        image
            .link(&format!("{LIB}/libibverbs/lib{name}-rdmav{abi}.so"), &format!("../{soname}"))
            .file(&format!("/etc/libibverbs.d/{name}.driver"), format!("driver {name}\n"))
    }

    pub fn verbs(self) -> Self {
        self.bare_verbs().provider("efa", 59, "63.1").provider("mlx5", 59, "63.1")
    }

    pub fn amazon_libfabric(self) -> Self {
        self.step("RUN efa_installer.sh -y").versioned(EFA, "libfabric.so.1", "32.0", libfabric())
    }

    /// The first name is the file and its SONAME. The others are symlinks to it.
    pub fn ofi(self, folder: &str, release: &str, names: &[&str]) -> Self {
        let image =
            self.step("RUN install-aws-ofi-nccl.sh").lib(&format!("{folder}/{}", names[0]), ofi(names[0], release));
        names[1..].iter().fold(image, |image, name| image.link(&format!("{folder}/{name}"), names[0]))
    }

    /// Replaces the file behind the plugin of [`aws`].
    pub fn with_ofi(self, lib: Lib) -> Self {
        self.step("RUN make install").lib(&format!("{OFI}/libnccl-net-ofi.so"), lib)
    }

    pub fn with_libfabric(self, lib: Lib) -> Self {
        self.step("RUN make install").lib(&format!("{EFA}/libfabric.so.1.32.0"), lib)
    }

    pub fn hpcx(self) -> Self {
        self.step("RUN install-hpcx.sh").lib(
            &format!("{HPCX}/libnccl-net.so"),
            net_plugin("libnccl-net.so", 6..=11).text("Plugin Path : %s").needs("libibverbs.so.1"),
        )
    }

    pub fn conf(self, name: &str, folders: &[&str]) -> Self {
        self.file(&format!("/etc/ld.so.conf.d/{name}.conf"), folders.join("\n") + "\n")
    }

    /// An `ld.so.cache` with these paths, each under its file name. They must be in descending order of that.
    pub fn cache(self, paths: &[&str]) -> Self {
        let (mut entries, mut strings) = (Vec::new(), Vec::new());
        for path in paths {
            let at = 48 + 24 * paths.len() + strings.len();
            entries.extend([0x303, at + path.rfind('/').unwrap() + 1, at, 0, 0, 0]);
            strings.extend(path.bytes().chain([0]));
        }
        let words = [paths.len(), strings.len(), 2, 0, 0, 0, 0]
            .into_iter()
            .chain(entries)
            .flat_map(|word| (word as u32).to_le_bytes());
        self.file(
            "/etc/ld.so.cache",
            b"glibc-ld.so.cache1.1".iter().copied().chain(words).chain(strings).collect::<Vec<u8>>(),
        )
    }

    pub fn package(self, site: &str, name: &str, version: &str, files: &[&str]) -> Self {
        self.file(
            &format!("{site}/{name}-{version}.dist-info/RECORD"),
            files.iter().map(|file| format!("{file},,\n")).collect::<String>(),
        )
    }

    pub fn nccl_wheel(self, site: &str, version: &str) -> Self {
        let file = "nvidia/nccl/lib/libnccl.so.2";
        self.step("RUN pip install nvidia-nccl-cu12").lib(&format!("{site}/{file}"), nccl(version)).package(
            site,
            "nvidia_nccl_cu12",
            version,
            &[file],
        )
    }

    pub fn torch(self, site: &str, lib: Lib) -> Self {
        self.step("RUN pip install torch").lib(&format!("{site}/torch/lib/libtorch_cuda.so"), lib).package(
            site,
            "torch",
            "2.11.0",
            &[],
        )
    }

    /// PyPI's torch in [`VENV`], with its own NCCL.
    pub fn pypi_torch(self, nccl: &str) -> Self {
        self.nccl_wheel(SITE, nccl).torch(SITE, torch().rpath(WHEEL_RPATH))
    }

    /// With its NCCL transport, and `config` as the `ucc.conf` that it ships.
    pub fn ucc(self, config: &str) -> Self {
        let image = self.step("RUN install-ucc.sh").versioned(
            "/opt/hpcx/ucc/lib",
            "libucc.so.1",
            "0.0",
            Lib::new("libucc.so.1"),
        );
        let image =
            image.lib("/opt/hpcx/ucc/lib/ucc/libucc_tl_nccl.so", Lib::new("libucc_tl_nccl.so").needs("libnccl.so.2"));
        image
            .lib("/opt/hpcx/ucc/lib/ucc/libucc_tl_ucp.so", Lib::new("libucc_tl_ucp.so"))
            .file("/opt/hpcx/ucc/share/ucc.conf", config)
            .on_path(&["/opt/hpcx/ucc/lib"])
    }

    /// With the programs that a patch's `RUN` lines use.
    pub fn runnable(self) -> Self {
        let real = |program| std::fs::read(super::tools::which(program).unwrap()).unwrap();
        let own = self.variables().iter().rev().find_map(|entry| entry.strip_prefix("PATH="));
        let path = own.into_iter().chain(["/bin:/sbin:/usr/bin"]).collect::<Vec<_>>().join(":");
        let image = self
            .step("COPY tools /")
            .program("/bin/busybox", real("busybox"))
            .program("/sbin/ldconfig", real("ldconfig"));
        ["sh", "ln", "mkdir", "rm"]
            .iter()
            .fold(image, |image, name| image.link(&format!("/bin/{name}"), "busybox"))
            .env("PATH", &path)
    }

    pub fn entrypoint(self, script: &str) -> Self {
        self.step("COPY entrypoint.sh /")
            .program("/entrypoint.sh", format!("#!/bin/bash\n{script}\nexec \"$@\"\n"))
            .set("Entrypoint", vec!["/entrypoint.sh"])
    }
}

/// An extension module that `import` knows as `name`.
pub fn extension(name: &str) -> Lib {
    Lib::new("").exports(&format!("PyInit_{name}")).imports("PyModuleDef_Init")
}

impl Image {
    /// Gives [`VENV`] an interpreter.
    pub fn python(self) -> Self {
        self.step("RUN python3 -m venv")
            .lib("/usr/bin/python3.12", Lib::new("").exports("PyModuleDef_Init"))
            .lib(&format!("{LIB}/libpython3.12.so.1.0"), Lib::new("libpython3.12.so.1.0"))
            .link("/opt/venv/bin/python", "/usr/bin/python3.12")
            .file("/opt/venv/pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
            .folder(SITE, 0o755)
    }

    /// A package in [`VENV`], with the source of its `__init__.py`.
    pub fn wheel(self, name: &str, version: &str, requires: &[&str], source: &str) -> Self {
        let requires: String = requires.iter().map(|line| format!("Requires-Dist: {line}\n")).collect();
        self.step(&format!("RUN pip install {name}"))
            .package(SITE, name, version, &[&format!("{name}/__init__.py")])
            .file(
                &format!("{SITE}/{name}-{version}.dist-info/METADATA"),
                format!("Name: {name}\nVersion: {version}\n{requires}"),
            )
            .file(&format!("{SITE}/{name}/__init__.py"), source)
    }

    /// A package whose module needs `symbol` of the `libshared.so.1` that it brings.
    pub fn bundling(self, name: &str, symbol: &str, shared: Lib) -> Self {
        let module = extension("_core").needs("libshared.so.1").imports(symbol).runpath("$ORIGIN/lib");
        self.wheel(name, "1.0", &[], "from . import _core\n")
            .lib(&format!("{SITE}/{name}/_core.abi3.so"), module)
            .lib(&format!("{SITE}/{name}/lib/libshared.so.1"), shared)
    }
}
