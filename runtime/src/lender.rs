//! Scratch memory that is not our pool's.

/// Another framework's allocator, which reuses memory in the order of the call's stream.
pub trait Lender: Sync + std::fmt::Debug {
    /// The address of this many bytes on the device.
    fn lend(&self, bytes: u64) -> crate::Result<u64>;
    /// Says that the last work on a piece has been enqueued. Any other is free once the call returns, unless a result
    /// lies in it.
    fn take_back(&self, address: u64);
}
