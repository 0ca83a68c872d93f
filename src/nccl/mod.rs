//! NCCL and RCCL: which copy a process gets, its settings, and the network that it chooses.

mod library;
mod modules;
mod net;
mod observed;
mod plugins;
mod readiness;
mod root;
mod settings;
mod state;
mod variables;
mod verbs;

pub use library::{NcclLibrary, PluginKind};
pub use net::{NET_NAME, Outcome, Plugin, PluginRejection};
pub use observed::Observed;
pub use plugins::{companion, is_net_plugin, lacks_aws_support, plugins_for};
pub use readiness::Readiness;
pub use settings::NcclSettings;
pub use state::Stack;
pub use variables::{Effect, Fatal, ValueType};
pub use verbs::{VerbsFault, verbs_fault, with_verbs};
