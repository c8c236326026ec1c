//! Runs AMD code objects on the CPU.
//!
//! This crate is internal to `wavetile`, and may change in any release.
