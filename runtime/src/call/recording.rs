//! A call's launches, checked and packed but not yet enqueued. They become a [graph](super::graphs), or are kept
//! and launched again for tensors at other addresses.

use std::ffi::c_void;

use wavetile_ir::host::Storage;

use super::check::{self, Checked};
use super::execute::{self, Spare};
use super::launch::{Choice, Packed, PreparedLaunch};
use super::prepare::Prepared;
use crate::driver::{Dispatch, Handle};
use crate::memory::Block;
use crate::tensor::Geometry;
use crate::{Args, Function, Result};

/// Launches, with their packed arguments end to end.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Launches {
    /// Each one's index in [`Prepared::launches`], and where its bytes end.
    list: Vec<(usize, Choice, usize)>,
    bytes: Vec<u8>,
}

/// A call's launches so far, and the memory that they need.
#[derive(Default)]
pub(super) struct Recording {
    pub launches: Launches,
    /// With whether it is written.
    pub touched: Vec<(Block, bool)>,
    /// Scratch memory past its last launch. It cannot go back to the pool until the launches are enqueued.
    pub spare: Spare,
}

impl Launches {
    pub fn push(&mut self, launch: usize, choice: Choice, packed: &Packed) {
        self.bytes.extend_from_slice(packed.bytes());
        self.list.push((launch, choice, self.bytes.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline]
    fn iter<'a>(
        &'a self,
        prepared: &'a Prepared,
    ) -> impl Iterator<Item = (&'a PreparedLaunch, Choice, &'a [u8])> {
        let mut start = 0;
        self.list.iter().map(move |&(launch, choice, end)| {
            (&prepared.launches[launch], choice, &self.bytes[std::mem::replace(&mut start, end)..end])
        })
    }

    pub fn dispatches<'a>(&'a self, prepared: &'a Prepared) -> impl Iterator<Item = Dispatch<'a>> {
        self.iter(prepared).map(|(launch, choice, bytes)| launch.dispatch(choice, bytes))
    }
}

impl Drop for Recording {
    /// The pool hands out first what it got last, so the next call finds the same addresses.
    fn drop(&mut self) {
        self.spare.0.clear();
        while self.touched.pop().is_some() {}
    }
}

/// The launches of one call, without its tensors. The Python package makes its repeated calls with this.
pub struct RecordedCall {
    function: Function,
    /// The plan's integer scalars.
    sizes: Vec<Option<i64>>,
    launches: Launches,
    /// For each of the plan's tensors, but for the failure record.
    tensors: Vec<Option<Recorded>>,
}

struct Recorded {
    geometry: Geometry,
    address: u64,
    /// The bits of an address that the chosen variants need to be zero.
    misaligned: u64,
}

impl RecordedCall {
    /// Checks and packs a call, and launches nothing. It gives `None` if the arguments are refused, if a tensor is
    /// empty, or if the function needs more than the addresses of the tensors that it is given.
    pub fn of(function: &Function, args: &Args) -> Option<RecordedCall> {
        let (plan, prepared) = (function.plan(), function.prepared());
        let mut checked = Checked::new(function);
        checked.take(args).ok().filter(|()| !prepared.waits && !prepared.may_lose_atomics)?;
        let recorded = |(given, declared): (&Option<&crate::Tensor>, &wavetile_ir::host::Tensor)| match given
        {
            Some(tensor) if tensor.place.bytes > 0 => Some(Some(Recorded {
                geometry: tensor.geometry.clone(),
                address: tensor.address(),
                misaligned: 0,
            })),
            _ => matches!(declared.storage, Storage::Failures { .. }).then_some(None),
        };
        let mut tensors: Vec<_> =
            checked.given.iter().zip(&plan.tensors).map(recorded).collect::<Option<_>>()?;
        let mut recording = execute::record(&checked, function.loaded.device.stream().queue()).ok()?;
        // Scratch memory, and the stand-in for a tensor map with no elements, would not outlive this.
        let is_given = |memory: &Block| {
            checked.given.iter().flatten().any(|it| std::ptr::eq(&*it.place.memory, &**memory))
        };
        recording.touched.iter().all(|(memory, _)| is_given(memory)).then_some(())?;
        let launches = std::mem::take(&mut recording.launches);
        for (index, misaligned) in
            launches.iter(prepared).flat_map(|(launch, choice, _)| launch.alignments(choice))
        {
            tensors[index as usize].as_mut()?.misaligned |= misaligned;
        }
        let sizes = (0..plan.scalars.len() as u32).map(|index| checked.bound.integer(index)).collect();
        Some(RecordedCall { function: function.clone(), sizes, launches, tensors })
    }

    /// Enqueues it on a driver's stream, with an address for each of the plan's tensors; that of the failure record
    /// is not read. It gives `None`, and does nothing, where a full call would choose other variants or report an error.
    ///
    /// # Safety
    /// The tensors must be like the recorded ones but for their addresses. Nothing is kept for the work, so the caller
    /// keeps the tensors, the stream and the function.
    pub unsafe fn launch(&self, addresses: &[u64], stream: *mut c_void) -> Option<Result<()>> {
        let (prepared, context) = (self.function.prepared(), self.function.loaded.device.context());
        let fits = |(tensor, &address): (&Option<Recorded>, &u64)| {
            tensor.as_ref().is_none_or(|tensor| address != 0 && address & tensor.misaligned == 0)
        };
        let now =
            |index: u32| Some((&self.tensors[index as usize].as_ref()?.geometry, addresses[index as usize]));
        if context.is_forked()
            || context.assertions.has_failed()
            || !self.tensors.iter().zip(addresses).all(fits)
            || check::aliases(prepared, now).is_some()
        {
            return None;
        }
        let moved = |index: u32| {
            (
                self.tensors[index as usize].as_ref().map_or(0, |tensor| tensor.address),
                addresses[index as usize],
            )
        };
        let mut packed = Packed::default();
        let launched = self.launches.iter(prepared).try_for_each(|(launch, choice, bytes)| {
            let bytes = packed.fill(bytes, 0);
            launch.relocate(choice, bytes, &self.sizes, context, moved)?;
            context
                .run(|driver| driver.launch(&launch.dispatch(choice, bytes), Handle(stream)))
                .map_err(|error| launch.in_kernel(choice, error))
        });
        Some(launched.map_err(|error| super::in_call(self.function.plan(), error)))
    }
}
