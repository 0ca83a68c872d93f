//! One file's summary: what the loader needs to know of it, and the strings that tell what it is.

mod fatbin;
mod gpu_code;
mod gpu_search;
mod linkage;
mod markers;
mod needles;
mod ranges;
mod script;
mod sections;
mod seek;
mod stream;
mod summary;
mod window;

pub use gpu_code::{Code, GpuCode, Isa, Sm, Suffix};
pub use gpu_search::LIST_LIMIT;
pub use markers::MORE_MARKERS;
pub use needles::{NEEDLES, NEEDLES_SOURCE};
pub use script::{is_shell, is_shell_script};
pub use seek::{Reading, summarise_at};
pub use stream::Summariser;
pub use summary::{Binary, Elf, Export, HIGHEST_ABI, Import, OVER_LIMIT, Summary, SymbolVersion, symbol_hash};
