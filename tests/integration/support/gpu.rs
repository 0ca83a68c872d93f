//! GPU code that has real headers and no kernels, and stand-ins for the packages that hold or compile it.

use super::elf::{ARM64, fields};
use super::{Image, LIB, Lib, SITE, cuda_base, extension};

pub const PTXAS: &str = "/opt/venv/lib/python3.12/site-packages/triton/backends/nvidia/bin/ptxas";

/// One container, of code such as `sm_80 sm_90a compute_80@8.4`.
pub fn fatbin(list: &str) -> Vec<u8> {
    let entry = |code: &str| {
        let (name, isa) = code.split_once('@').unwrap_or((code, "1.7"));
        let (major, minor) = isa.split_once('.').unwrap();
        let number = name.trim_matches(|c: char| !c.is_ascii_digit());
        let [major, minor, number] = [major, minor, number].map(|it| it.parse().unwrap());
        let kind = if name.starts_with("sm_") { 2 } else { 1 };
        let flags = u64::from(name.ends_with('a')) << 20 | u64::from(name.ends_with('f')) << 21;
        let start = [(2, kind), (2, 0x0101), (4, 64), (8, 8), (8, 0), (2, minor), (2, major), (4, number)];
        [fields(&start), fields(&[(8, 0), (8, flags), (8, 0), (8, 0)]), b"a kernel".to_vec()].concat()
    };
    let entries: Vec<u8> = list.split_whitespace().flat_map(entry).collect();
    [fields(&[(4, 0xBA55_ED50), (2, 1), (2, 16), (8, entries.len() as u64)]), entries].concat()
}

/// As Clang's offload bundler writes it, with an entry for the host.
pub fn bundle(processors: &[&str]) -> Vec<u8> {
    let ids = processors.iter().map(|name| format!("hipv4-amdgcn-amd-amdhsa--{name}"));
    let mut bytes = [b"__CLANG_OFFLOAD_BUNDLE__".to_vec(), fields(&[(8, processors.len() as u64 + 1)])].concat();
    for id in ["host-x86_64-unknown-linux--".to_owned()].into_iter().chain(ids) {
        bytes.extend(fields(&[(8, 0), (8, 0), (8, id.len() as u64)]).into_iter().chain(id.bytes()));
    }
    bytes
}

pub fn compressed(bundle: &[u8]) -> Vec<u8> {
    let packed = zstd::encode_all(bundle, 1).unwrap();
    let header = fields(&[(2, 3), (2, 1), (8, 32 + packed.len() as u64), (8, bundle.len() as u64), (8, 0)]);
    [b"CCOB".to_vec(), header, packed].concat()
}

impl Lib {
    /// A container for each list.
    pub fn cuda(self, lists: &[&str]) -> Self {
        self.section(".nv_fatbin", 8, lists.iter().flat_map(|list| fatbin(list)).collect())
    }

    pub fn relocatable(self, list: &str) -> Self {
        self.section("__nv_relfatbin", 8, fatbin(list))
    }

    pub fn hip(self, bundles: &[Vec<u8>]) -> Self {
        let mut bytes = Vec::new();
        for bundle in bundles {
            bytes.resize(bytes.len().next_multiple_of(4096), 0);
            bytes.extend(bundle);
        }
        self.section(".hip_fatbin", 4096, bytes)
    }
}

pub fn cuda_compiler(release: &str) -> Vec<u8> {
    Lib::new("").text(&format!("Cuda compilation tools, release {release}, V{release}.1")).bytes()
}

/// An environment whose one package, `ops`, imports this module.
pub fn with_ops(module: Lib) -> Image {
    cuda_base().python().wheel("ops", "1.0", &[], "from . import _C\n").lib(&format!("{SITE}/ops/_C.abi3.so"), module)
}

pub fn with_kernels(list: &str) -> Image {
    with_ops(extension("_C").cuda(&[list]))
}

pub fn with_torch_for(list: &str) -> Image {
    let image = cuda_base().python().wheel("torch", "2.11.0", &[], "");
    image.lib(&format!("{SITE}/torch/lib/libtorch_cuda.so"), Lib::new("libtorch_cuda.so").cuda(&[list]))
}

/// With all that it needs, and a ptxas of CUDA 12.8.
pub fn with_triton() -> Image {
    let image = cuda_base().python().wheel("triton", "3.5.0", &[], "");
    let image = image.file(&format!("{SITE}/triton/runtime/jit.py"), "").program(PTXAS, cuda_compiler("12.8"));
    let image = image.step("RUN apt-get install gcc python3-dev").folder("/tmp", 0o1777).folder(LIB, 0o755);
    let programs = ["/usr/bin/gcc", "/usr/bin/ld", "/sbin/ldconfig"];
    let image = programs.iter().fold(image, |image, path| image.program(path, Lib::new("").bytes()));
    image.file("/usr/include/stdlib.h", "").file("/usr/include/python3.12/Python.h", "")
}

pub fn for_arm(list: &str) -> Image {
    let image = Image::empty().architecture("arm64").step("COPY app /").set("Cmd", vec!["/usr/bin/app"]);
    let program = Lib::new("").machine(ARM64).cuda(&[list]).bytes();
    image.program("/usr/bin/app", program).lib("/usr/lib/libm.so.6", Lib::new("libm.so.6").machine(ARM64))
}
