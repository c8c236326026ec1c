//! AMD's part of synchronisation by hand. These GPUs have only the workgroup's barrier, so waves poll words of the LDS.

use wavetile_lower::Context;
use wavetile_lower::thread::synchronization::{Instructions, Synchronizer};
use wavetile_target_tags::Target;

use crate::passes::select;
use crate::{Rocm, op};

impl Synchronizer for Rocm {
    fn instructions(&self, _: &Target) -> Instructions {
        Instructions::default()
    }

    fn fence(&self, cx: &mut Context, global: bool) {
        let fence = select::finish_accesses(cx, global);
        cx.call(fence, &[], &[]);
    }

    fn device_fence(&self, cx: &mut Context, _: bool) {
        select::wait_for_all(cx);
        cx.call(op::DEVICE_FENCE, &[], &[]);
        select::wait_for_all(cx);
    }

    fn pause(&self, cx: &mut Context) {
        let shortest = cx.i32(1);
        cx.call(op::SLEEP, &[shortest], &[]);
    }
}
