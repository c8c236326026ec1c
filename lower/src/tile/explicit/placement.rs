//! Keeps the layouts and addresses that the script chose, and finds the threads' own registers in them.
//!
//! ```text
//! v = f[thread // 16, thread % 16 * 4 + 3]    ->    v = register 3 of f
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::{Access, Axis, BufferId, Diagnostic, Layout, Op, Primitive, Space, Stmt};

use super::outlined_call;
use crate::Context;

/// What a tile with an explicit layout is aligned to, in bytes: enough for TMA, and where it is
/// swizzled, for the hardware's swizzles, which count from address zero.
const ALIGNMENT: u32 = 128;
const SWIZZLED_ALIGNMENT: u32 = 1024;

/// Takes in the layouts and addresses that tile IR has.
pub fn adopt(cx: &mut Context) -> Result<(), Diagnostic> {
    for buffer in cx.kernel.buffers.keys() {
        let data = cx.kernel.buffers[buffer].clone();
        if data.space == Space::Global {
            // From here on, it is enough that it is no parameter.
            cx.kernel.buffers[buffer].address = None;
            continue;
        }
        // Rows of other lengths might be padded, and a pool has no room for that.
        let is_tight = data.address.is_some() && !cx.kernel.shape(buffer).iter().all(|n| n.is_power_of_two());
        let plain = is_tight.then(|| Layout::row_major(&cx.kernel.shape(buffer), Axis::Address));
        let Some(layout) = data.layout.or(plain) else { continue };
        if data.space == Space::Shared {
            let align = if layout.swizzle.is_empty() { ALIGNMENT } else { SWIZZLED_ALIGNMENT };
            let placed =
                data.address.map_or(align, |address| 1 << (address | SWIZZLED_ALIGNMENT).trailing_zeros());
            cx.kernel.buffers[buffer].settled = Some(layout.clone());
            cx.pin(buffer, layout, placed);
            continue;
        }
        let threads = data.group.unwrap_or(cx.kernel.threads);
        let lanes = num_integer::gcd(threads, cx.target().architecture.wave_size);
        let refusal = || {
            Diagnostic::new(data.span, format!("this layout cannot be cut into waves of {lanes} lanes"))
                .help("give the threads that are nearest to each other digits that are powers of two")
        };
        cx.kernel.buffers[buffer].layout = Some(layout.in_waves(lanes).ok_or_else(refusal)?);
    }
    Ok(())
}

/// Emits what `prepare` does for a primitive, unless that would move a tile whose place is settled. Then it
/// changes nothing, and says why.
pub fn keep_places(
    cx: &mut Context,
    primitive: &Primitive,
    prepare: impl FnOnce(&mut Context),
) -> Result<(), String> {
    let is_settled = |&buffer: &BufferId| {
        let data = &cx.kernel.buffers[buffer];
        data.settled.is_some() || data.address.is_some()
    };
    let op = Op::Tile { primitive: primitive.clone(), variant: None };
    let settled: Vec<BufferId> = op.regions().map(|region| region.buffer).filter(is_settled).collect();
    if settled.is_empty() {
        prepare(cx);
        return Ok(());
    }
    let buffers = cx.kernel.buffers.clone();
    let block = cx.block(prepare);
    let is_moved = |&&buffer: &&BufferId| {
        let data = &cx.kernel.buffers[buffer];
        let align = data.pinned.unwrap_or(1);
        let fits = |address: u32| {
            address.is_multiple_of(align) && data.shared_bytes(cx) <= buffers[buffer].shared_bytes(cx)
        };
        !data.address.is_none_or(fits) || data.settled.is_some() && data.settled != data.layout
    };
    let Some(&moved) = settled.iter().find(is_moved) else {
        cx.emit_all(block);
        return Ok(());
    };
    let (name, align) = (&buffers[moved].name, cx.kernel.buffers[moved].pinned.unwrap_or(1));
    let reason = format!("it needs `{name}` aligned to {align} bytes, in the layout {}", cx.layout(moved));
    cx.kernel.buffers = buffers;
    Err(reason)
}

/// Refuses to go on if a pass has rearranged a buffer under code that was lowered before it.
pub fn check_unmoved<'b>(
    cx: &Context,
    mut buffers: impl Iterator<Item = &'b BufferId>,
) -> Result<(), Diagnostic> {
    let is_moved = |&&buffer: &&BufferId| {
        cx.kernel.buffers[buffer].settled.as_ref().is_some_and(|own| own != cx.layout(buffer))
    };
    let Some(&moved) = buffers.find(is_moved) else { return Ok(()) };
    let data = &cx.kernel.buffers[moved];
    Err(Diagnostic::new(data.span, format!("`{}` is needed in two layouts", data.name))
        .help("copy it to a second tile, or give its copies `dispatch=\"loop\"`"))
}

/// The register that an access names, if every thread has its element there.
fn own_register(cx: &mut Context, access: &Access) -> Option<u32> {
    let layout = cx.kernel.buffers[access.buffer]
        .layout
        .clone()
        .filter(|_| cx.space(access.buffer) == Space::Fragment)?;
    let mut register = None;
    for thread in 0..cx.kernel.threads {
        let mut replaced = FxHashMap::from_iter([(cx.thread(), cx.i32(thread))]);
        let index = |&index| {
            let index = cx.simplify(index);
            let index = cx.substitute(index, &mut replaced);
            u32::try_from(cx.as_int(index)?).ok()
        };
        let element: Vec<u32> = access.indices.iter().map(index).collect::<Option<_>>()?;
        register = register.or_else(|| layout.register(&element));
        (layout.element(thread, register?) == element).then_some(())?;
    }
    register
}

/// Sends each thread straight to its own registers, outside parallel loops. Any other access there needs the
/// whole fragment in every thread.
pub fn registers(cx: &mut Context) -> Result<(), Diagnostic> {
    fn each(cx: &mut Context, block: &mut [Stmt], known: &mut FxHashMap<Access, Option<u32>>) {
        for stmt in block.iter_mut().filter(|stmt| !matches!(stmt.op, Op::Parallel { .. })) {
            stmt.op.blocks_mut().for_each(|inner| each(cx, inner, known));
            let Some(access) = stmt.op.accesses().next() else { continue };
            let Some(register) = *known.entry(access.clone()).or_insert_with_key(|key| own_register(cx, key))
            else {
                continue;
            };
            let mut flat = stmt.clone();
            flat.op.accesses_mut().for_each(|access| access.indices = vec![cx.i32(register)]);
            stmt.op = outlined_call(cx, vec![flat], &stmt.op.effects(), stmt.op.defines().to_vec());
        }
    }
    if cx.kernel.buffers.values().any(|data| data.space == Space::Fragment && data.layout.is_some()) {
        let mut body = std::mem::take(&mut cx.kernel.body);
        each(cx, &mut body, &mut FxHashMap::default());
        cx.kernel.body = body;
        cx.learn();
    }
    Ok(())
}
