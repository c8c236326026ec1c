//! What wavetile's own command and bindings need of this crate. It is no part of the API, and may change in any release.

pub use crate::cli::command_line;
