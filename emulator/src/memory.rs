//! Device memory: allocations at made-up addresses, so that a kernel can reach nothing else of the host's.
//!
//! Pages are committed when they are first written. Addresses are never reused, which makes a stale
//! pointer certain to fault, and they are the same from run to run.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::error::{Fault, FaultKind, Step};

/// Below where Linux puts a program and its heap, and within the 48 bits of a buffer descriptor.
const ADDRESSES: Range<u64> = 0x1000_0000_0000..0x5000_0000_0000;
/// The gap between allocations, and their alignment.
const GUARD: u64 = 1 << 20;
/// How many freed allocations are remembered, to tell a stale pointer from a wild one.
const REMEMBERED: usize = 1 << 16;

pub(crate) struct Allocation {
    pub base: u64,
    pub len: usize,
    /// The bytes, and then a bit for each that says whether it was written.
    mapping: Arc<MmapRaw>,
    /// All bytes before this one were written, whatever their bits say.
    written_prefix: AtomicUsize,
}

impl Allocation {
    fn new(len: usize) -> Option<Self> {
        let size = len.checked_next_multiple_of(64)?.checked_add(len / 8 + 16)?;
        let mapping = MmapRaw::from(MmapOptions::new().len(size).no_reserve_swap().map_anon().ok()?);
        // It only makes `fork` quicker, so a refusal does not matter.
        let _ = mapping.advise(Advice::DontFork);
        Some(Self {
            base: mapping.as_ptr() as u64,
            len,
            mapping: mapping.into(),
            written_prefix: AtomicUsize::new(0),
        })
    }

    /// Whether this is pinned host memory, whose address is real.
    pub fn is_pinned(&self) -> bool {
        !ADDRESSES.contains(&self.base)
    }

    /// The offset of the `len` bytes at `address`, if they all lie inside.
    #[inline]
    pub fn offset_of(&self, address: u64, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.base) as usize;
        (offset <= self.len && len <= self.len - offset).then_some(offset)
    }

    /// The host's address for some of the bytes. Workgroups on other threads may be using them, as on a GPU,
    /// so no reference to them is ever made.
    #[inline]
    pub fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "the range was checked");
        self.mapping.as_mut_ptr().wrapping_add(offset)
    }

    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: `pointer` checks the range.
        unsafe { self.pointer(offset, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) }
    }

    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checks the range.
        unsafe { self.pointer(offset, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    /// A write by the host.
    pub fn upload(&self, offset: usize, bytes: &[u8]) {
        self.write(offset, bytes);
        self.mark_bulk(offset, bytes.len());
    }

    /// Sets bytes to one value. Whole pages of zeros are given back instead of being committed.
    pub fn fill(&self, offset: usize, len: usize, byte: u8) {
        const PAGES: usize = 1 << 16;
        let pages = offset.next_multiple_of(PAGES)..(offset + len) / PAGES * PAGES;
        // SAFETY: `pointer` checks each range, and private anonymous pages that are dropped read as zero.
        unsafe {
            let set =
                |range: Range<usize>| self.pointer(range.start, range.len()).write_bytes(byte, range.len());
            let drop_pages = || {
                libc::madvise(self.pointer(pages.start, pages.len()).cast(), pages.len(), libc::MADV_DONTNEED)
            };
            if byte == 0 && !pages.is_empty() && drop_pages() == 0 {
                set(offset..pages.start);
                set(pages.end..offset + len);
            } else {
                set(offset..offset + len);
            }
        }
        self.mark_bulk(offset, len);
    }

    fn bitmap(&self) -> &[AtomicU64] {
        let start = self.mapping.as_ptr().wrapping_add(self.len.next_multiple_of(64));
        // SAFETY: `new` mapped this many zeroed, aligned words, which only this function reaches.
        unsafe { std::slice::from_raw_parts(start.cast(), self.len / 64 + 2) }
    }

    /// A bit for each of up to 64 bytes that nothing wrote.
    #[inline]
    pub fn unwritten(&self, offset: usize, len: usize) -> u64 {
        let known = self.written_prefix.load(Relaxed).saturating_sub(offset);
        if known >= len {
            return 0;
        }
        let [low, high] = [0, 1].map(|next| u128::from(self.bitmap()[offset / 64 + next].load(Relaxed)));
        !((low | high << 64) >> (offset % 64)) as u64 & u64::MAX >> (64 - len) & u64::MAX << known
    }

    /// Records a write by a kernel.
    #[inline]
    pub fn mark(&self, offset: usize, len: usize) {
        let mut at = offset.max(self.written_prefix.load(Relaxed));
        while at < offset + len {
            let count = (offset + len - at).min(64 - at % 64);
            self.bitmap()[at / 64].fetch_or(u64::MAX >> (64 - count) << (at % 64), Relaxed);
            at += count;
        }
    }

    /// Records a write by the host. Filling an allocation from its start needs no bits.
    pub fn mark_bulk(&self, offset: usize, len: usize) {
        match offset <= self.written_prefix.load(Relaxed) {
            true => drop(self.written_prefix.fetch_max(offset + len, Relaxed)),
            false => self.mark(offset, len),
        }
    }

    /// Records a copy from `source`: bytes that were unwritten there are not marked here.
    pub fn mark_copy(&self, offset: usize, source: &Self, from: usize, len: usize) {
        for done in (0..len).step_by(64) {
            let count = (len - done).min(64);
            match source.unwritten(from + done, count) {
                0 => self.mark_bulk(offset + done, count),
                holes => (0..count)
                    .filter(|at| holes >> at & 1 == 0)
                    .for_each(|at| self.mark(offset + done + at, 1)),
            }
        }
    }
}

pub(crate) struct AddressSpace {
    live: BTreeMap<u64, Allocation>,
    freed: VecDeque<Range<u64>>,
    next: u64,
}

impl AddressSpace {
    /// Each `ordinal` starts elsewhere, so that a pointer into another device's memory faults.
    pub fn new(ordinal: usize) -> Self {
        let next = ADDRESSES.start + ((ordinal as u64 % 64) << 39);
        Self { live: BTreeMap::new(), freed: VecDeque::new(), next }
    }

    pub fn allocate(&mut self, len: usize) -> Option<&Allocation> {
        let base = self.next;
        let allocation = Allocation { base, ..Allocation::new(len)? };
        self.next = Some((base + len as u64).next_multiple_of(GUARD) + GUARD)
            .filter(|end| ADDRESSES.contains(end))?;
        Some(self.live.entry(base).or_insert(allocation))
    }

    /// Allocates memory that holds `bytes`, and returns its address.
    pub fn upload(&mut self, bytes: &[u8]) -> Option<u64> {
        let allocation = self.allocate(bytes.len())?;
        allocation.upload(0, bytes);
        Some(allocation.base)
    }

    /// Allocates pinned host memory. The host writes it unseen, so all of it counts as written.
    pub fn allocate_pinned(&mut self, len: usize) -> Option<&Allocation> {
        let allocation = Allocation::new(len)?;
        allocation.mark_bulk(0, len);
        Some(self.live.entry(allocation.base).or_insert(allocation))
    }

    /// Lets kernels reach host memory that has another owner. All of it counts as written, so it needs no bits.
    pub fn share(&mut self, mapping: Arc<MmapRaw>) {
        let (base, len) = (mapping.as_ptr() as u64, mapping.len());
        self.live.insert(base, Allocation { base, len, mapping, written_prefix: len.into() });
    }

    /// Frees the allocation that starts at `base`.
    pub fn free(&mut self, base: u64) -> Option<Allocation> {
        let allocation = self.live.remove(&base)?;
        if self.freed.len() == REMEMBERED {
            self.freed.pop_front();
        }
        self.freed.push_back(base..base + allocation.len as u64);
        Some(allocation)
    }

    /// Whether `address` can only be meant as a device's, and must never be used as the host's.
    pub fn is_device_address(address: u64) -> bool {
        ADDRESSES.contains(&address)
    }

    /// Finds the allocation that holds the `len` bytes at `address`, and their offset in it.
    pub fn find(&self, address: u64, len: usize) -> Step<(&Allocation, usize)> {
        let before = self.live.range(..=address).next_back().map(|(_, allocation)| allocation);
        match before.and_then(|allocation| Some((allocation, allocation.offset_of(address, len)?))) {
            Some(found) => Ok(found),
            None => Err(self.miss(address, len)),
        }
    }

    #[cold]
    fn miss(&self, address: u64, len: usize) -> Box<Fault> {
        if let Some(range) = self.freed.iter().find(|range| range.contains(&address)) {
            let (offset, size) = (address - range.start, range.end - range.start);
            let message =
                format!("{len} bytes at offset {offset} of a buffer of {size} bytes that was freed");
            return Fault::new(FaultKind::UseAfterFree, message);
        }
        let distance = |allocation: &&Allocation| match address.checked_sub(allocation.base) {
            Some(offset) => offset.saturating_sub(allocation.len as u64),
            None => allocation.base - address,
        };
        let message =
            match self.live.values().min_by_key(distance).filter(|nearest| distance(nearest) < GUARD) {
                Some(nearest) => {
                    let offset = address.wrapping_sub(nearest.base) as i64;
                    format!("{len} bytes at offset {offset} of a buffer of {} bytes", nearest.len)
                }
                None => format!("{len} bytes at address {address:#x}, which is in no buffer"),
            };
        Fault::new(FaultKind::OutOfBounds, message)
    }
}
