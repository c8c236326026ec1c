//! Canonical form: the passes that bring different spellings of a loop to the one that the pipeliner works on.

pub mod ballot;
pub mod control_flow;
pub mod copies;
pub mod live_ranges;
pub mod variables;
