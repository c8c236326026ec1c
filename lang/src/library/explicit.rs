//! The names in `T` of the lower level: execution scopes, a fragment's registers, and pools.

use wavetile_ir::builder::{Pool, Result};
use wavetile_ir::{Binary, Space};
use wavetile_target_tags::Vendor;

use super::warps::of_thread;
use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

pub const TABLE: &[Builtin] = operations![
    /// In `with`, has each group of this many threads run the block by itself.
    #[rust = "[Builder::scope]"]
    row("scope", "threads", |e, a| e.small(a[0], "the number of threads").map(Value::Group)),
    /// The scope of one thread.
    #[rust = "[Builder::scope] of 1"]
    row("lane", "", |_, _| Ok(Value::Group(1))),
    // A workgroup that is smaller than a wave is one wave.
    /// The scope of one wave.
    #[rust = "[Builder::scope] of [Builder::wave_size]"]
    row("wave", "", |e, _| Ok(Value::Group(wave_size(e).min(e.builder.scope_threads())))),
    /// The scope of several waves, 4 by default.
    #[rust = "[Builder::scope] of a multiple of [Builder::wave_size]"]
    row("wave_group", "waves=", |e, a| {
        let waves: u16 = e.small(a[0].or(Value::Int(4)), "the number of waves")?;
        Ok(Value::Group(u32::from(waves) * wave_size(e)))
    }),
    /// The threads in a wave of the target.
    #[rust = "[Builder::wave_size]"]
    row("wave_size", "", |e, _| Ok(Value::Int(wave_size(e).into()))),
    /// The thread's wave.
    #[rust = "[Builder::wave]"]
    row("wave_id", "", |e, _| of_thread(e, Binary::Div, &[Value::Int(wave_size(e).into())])),
    /// The thread's lane in its wave.
    #[rust = "[Builder::lane]"]
    row("lane_id", "", |e, _| of_thread(e, Binary::Mod, &[Value::Int(wave_size(e).into())])),
    /// The GPU's `vendor`, `architecture`, `compute_units` and `shared_bytes`.
    #[rust = "[Builder::target]"]
    row("target", "", |e, _| {
        let target = e.request.target;
        Ok(e.record(&[
            ("vendor", Value::Str(if target.architecture.vendor == Vendor::Amd { "amd" } else { "nvidia" })),
            ("architecture", Value::Str(target.architecture.name)),
            ("compute_units", Value::Int(target.compute_units().into())),
            ("shared_bytes", Value::Int(target.architecture.shared_bytes.into())),
        ]))
    }),
    /// The elements that each thread holds of a fragment with an explicit layout.
    #[rust = "[Array::registers]"]
    row("registers", "fragment", |e, a| {
        e.array(a[0]).and_then(|array| e.builder.registers(array)).map(Value::from)
    }),
    /// Shared memory in which the caller places the tiles.
    #[rust = "[Builder::pool]"]
    row("Pool", "", |e, _| e.builder.pool().map(Value::Pool)),
];

pub const POOL: &[Builtin] = operations![
    /// A shared tile at the pool's next multiple of `align` bytes.
    #[rust = "[Pool::place]"]
    row("alloc", "self shape dtype= layout= align=", |e, a| {
        let (pool, align) = (pool(e, a[0])?, e.small(a[4].or(Value::Int(1)), "an alignment")?);
        let tile = super::tiles::allocate(e, &[a[1], a[2], Value::None, a[3]], Space::Shared)?;
        e.array(tile).and_then(|array| e.builder.place(pool, array, align)).map(|()| tile)
    }),
    /// Has the next tile start at this byte, or after.
    #[rust = "[Pool::move_to]"]
    row("move_to", "self offset", |e, a| {
        let (pool, offset) = (pool(e, a[0])?, e.small(a[1], "an offset")?);
        e.builder.move_pool(pool, offset);
        Ok(Value::None)
    }),
];

fn pool<'a>(e: &Evaluator<'a>, value: Value<'a>) -> Result<Pool> {
    if let Value::Pool(pool) = value { Ok(pool) } else { Err(e.expected("a pool", value)) }
}

fn wave_size(e: &Evaluator) -> u32 {
    e.request.target.architecture.wave_size
}
