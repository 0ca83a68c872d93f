//! Talking to registries: credentials, tokens, retries, resuming reads and pushes.
//!
//! Requests are made with `reqwest`, because `oci-client` cannot cap a body, renew a token on 401, or keep a token
//! from a redirect's host. Its types describe what goes over the wire.

mod auth;
mod client;
mod connect;
mod credentials;
mod lanes;
mod list;
mod netrc;
mod pool;
mod pull;
mod push;
mod ranged;
mod referrers;
mod resuming;
mod retry;

pub use client::Repository;
pub use connect::Settings;
pub use credentials::Credentials;
pub use lanes::Lanes;
pub use pool::Pool;
pub use referrers::Attachment;
