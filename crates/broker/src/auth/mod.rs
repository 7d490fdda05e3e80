//! Who is calling, and what they may do.

mod caller;
mod mint;
mod settings;
mod verifier;

pub use caller::Role;
pub(crate) use caller::{Caller, DEFAULT_TENANT};
pub use mint::mint_token;
pub use settings::AuthConfig;
pub(crate) use verifier::Verifier;
