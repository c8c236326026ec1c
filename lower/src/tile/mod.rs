//! The passes over tile IR, in which a statement speaks for the whole workgroup.

pub mod boxes;
pub(crate) mod canonical;
pub mod dispatch;
pub(crate) mod explicit;
pub(crate) mod if_conversion;
pub(crate) mod layout;
pub(crate) mod normalize;
pub mod primitive;
pub(crate) mod specialize;
pub mod versioning;
pub(crate) mod whole_waves;
