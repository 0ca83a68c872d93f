//! NCCL and RCCL: which copy a process gets, its settings, and the network that it chooses.

mod library;
mod modules;
mod net;
mod observed;
mod plugins;
mod readiness;
mod root;
mod searches;
mod settings;
mod state;
mod variables;
mod verbs;
mod what_if;

pub use library::{NcclLibrary, PluginKind};
pub use net::{NET_NAME, Outcome, Plugin, PluginRejection};
pub use observed::{Observed, Surprise};
pub use plugins::{companion, is_net_plugin, lacks_aws_support, plugins_for};
pub use readiness::Readiness;
pub use root::nccl_wheel;
pub use searches::load_in;
pub use settings::NcclSettings;
pub use state::Nccl;
pub use variables::{Effect, ValueType, is_foreign, known_names, reader_of};
pub use verbs::{VerbsFault, verbs_fault, with_verbs};
pub use what_if::{CacheDifference, Denial, cache_difference};
