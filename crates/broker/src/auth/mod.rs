//! Who is calling, and what they may do.

mod access_key;
mod caller;
mod claims;
mod mint;
mod published_keys;
mod settings;
mod verifier;

pub use access_key::{AccessKey, mint_access_key};
pub(crate) use access_key::{KeyHolder, hmac_sha256};
pub use caller::Role;
pub(crate) use caller::{Caller, DEFAULT_TENANT};
pub use mint::mint_token;
pub use settings::AuthConfig;
pub(crate) use verifier::Verifier;
