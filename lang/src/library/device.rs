//! The names that speak of threads, and a script's questions about the device, answered from the target.

use wavetile_ir::builder::{self, Result};
use wavetile_ir::{Binary, DType, Schedule, Space, number};
use wavetile_target_tags::Vendor;

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

const SHUFFLE: &str = "value delta|srcLane|lane width= mask=";

pub const TABLE: &[Builtin] = operations![
    /// The thread's index along a dimension of its workgroup.
    #[rust = "[Builder::thread], [Builder::thread_along]"]
    row("get_thread_binding", "dim=", |e, a| {
        dimension(e, a[0]).and_then(|dim| e.builder.thread(dim)).map(Value::from)
    }),
    /// The thread's three indices.
    #[rust = "[Builder::thread_along] for each"]
    row("get_thread_bindings", "", |e, _| {
        (0..3).map(|dim| e.builder.thread(dim)).collect::<Result<_>>().map(|all| e.tuple_of(all))
    }),
    /// How many threads the workgroup has along a dimension.
    #[rust = "[Builder::threads_along]"]
    row("get_thread_extent", "dim=", |e, a| {
        dimension(e, a[0]).and_then(|dim| e.builder.thread_extent(dim)).map(|count| Value::Int(count.into()))
    }),
    /// All three of those.
    #[rust = "[Builder::threads_along] for each"]
    row("get_thread_extents", "", |e, _| {
        (0..3).map(|dim| Ok(e.builder.thread_extent(dim)?.into())).collect::<Result<_>>().map(|all| e.tuple_of(all))
    }),
    /// The workgroup's index along a dimension of the grid.
    #[rust = "[Builder::workgroup]"]
    row("get_block_binding", "dim=", |e, a| {
        dimension(e, a[0]).and_then(|dim| e.builder.workgroup(dim)).map(|(index, _)| index.into())
    }),
    /// The workgroup's three indices.
    #[rust = "[Builder::workgroup] for each"]
    row("get_block_bindings", "", |e, _| {
        (0..3).map(|dim| Ok(e.builder.workgroup(dim)?.0)).collect::<Result<_>>().map(|all| e.tuple_of(all))
    }),
    /// How many workgroups the grid has along a dimension.
    #[rust = "[Builder::workgroups]"]
    row("get_block_extent", "dim=", |e, a| {
        dimension(e, a[0]).and_then(|dim| e.builder.workgroup(dim)).map(|(_, count)| count.into())
    }),
    /// The grid's three extents.
    #[rust = "[Builder::workgroups] for each"]
    row("get_block_extents", "", |e, _| {
        (0..3).map(|dim| Ok(e.builder.workgroup(dim)?.1)).collect::<Result<_>>().map(|all| e.tuple_of(all))
    }),
    /// TileLang's `get_thread_binding` by a name such as `threadIdx.x`.
    #[rust = "[Builder::thread_along]"]
    row("thread_binding", "start stop= thread=", |e, a| {
        let name = e.str(a[2])?;
        let dim = ["threadIdx.x", "threadIdx.y", "threadIdx.z"].iter().position(|&known| known == name);
        let dim = dim.ok_or_else(|| e.error(format!("unknown thread axis `{name}`")))?;
        let (start, stop) = if a[1].is_none() { (0, e.int(a[0])?) } else { (e.int(a[0])?, e.int(a[1])?) };
        let threads = e.builder.thread_extent(dim)?;
        if (start, stop) != (0, threads.into()) {
            return Err(e.error(format!(
                "`{name}` runs from 0 to {threads} in this kernel, not from {start} to {stop}; set `threads=` in `T.Kernel`"
            )));
        }
        e.builder.thread(dim).map(Value::from)
    }),
    /// Makes the threads of the workgroup, the role or the scope meet; or so many, at a named barrier.
    #[rust = "[Builder::sync_threads], [Builder::sync_some_threads], [Builder::named_wait]"]
    row("sync_threads", "barrier_id= arrive_count=", |e, a| {
        if a.iter().all(Value::is_none) {
            return e.builder.barrier(false).map(Value::from);
        }
        let (id, count) = (e.scalar(a[0].or(Value::Int(0)))?, (!a[1].is_none()).then(|| e.scalar(a[1])));
        e.builder.named_barrier(id, count.transpose()?).map(Value::from)
    }),
    /// Does nothing, because the compiler orders the accesses of a warp's threads itself.
    #[rust = "none is needed; see [Builder::sync_threads]"]
    row("sync_warp", "mask=", |_, _| Ok(Value::None)),
    /// Makes the whole grid meet, by ending the launch and starting another.
    #[rust = "[Builder::sync_grid]"]
    row("sync_grid", "", |e, _| e.builder.grid_barrier().map(Value::from)),
    /// The value of this lane XOR `delta`, in groups of `width` threads, 32 by default.
    #[rust = "[Value::shuffle_xor]"]
    row("shfl_xor", SHUFFLE, |e, a| shuffle(e, a, Some(Binary::Xor))),
    /// The value of a given lane of the group.
    #[rust = "[Value::shuffle]"]
    row("shfl_sync|shfl", SHUFFLE, |e, a| shuffle(e, a, None)),
    /// The value of a later lane, or this one's own if the group has none.
    #[rust = "[Value::shuffle_down]"]
    row("shfl_down", SHUFFLE, |e, a| shuffle(e, a, Some(Binary::Add))),
    /// The value of an earlier lane, or this one's own if the group has none.
    #[rust = "[Value::shuffle_up]"]
    row("shfl_up", SHUFFLE, |e, a| shuffle(e, a, Some(Binary::Sub))),
    // A call of these by name never gets here, since their arguments are evaluated in a way of their own.
    /// Prints numbers or a tile when the kernel runs.
    #[rust = "[Builder::print], [Array::print]"]
    row("print|device_print", "*values **options", |e, _| Err(e.error("`T.print` must be called directly"))),
    /// TileLang's spelling of `assert`.
    #[rust = "[Builder::assert]"]
    row("device_assert", "*values **options", |e, _| {
        Err(e.error("`T.device_assert` must be called directly"))
    }),
    /// TileLang's combiner for `tvm_thread_allreduce`.
    #[rust = "the closure of [Builder::reduce]"]
    row("comm_reducer", "combiner identity", |e, a| Ok(e.record(&[("reducer", a[0])]))),
    /// In `with`, puts a `comm_reducer` in force. The key `async_scope` changes nothing, as in TileLang.
    #[rust = "the closure of [Builder::reduce]"]
    row("attr", "node attr_key value=", |e, a| {
        Ok(if let Value::Str("async_scope") = a[1] { e.record(&[("role", Value::Bool(true))]) } else { a[0] })
    }),
    /// TileLang's way to combine a value over the threads along one axis.
    #[rust = "[Builder::reduce] of a tile"]
    row("tvm_thread_allreduce", "count value condition &out thread dtype=", all_reduce),
    /// The target's compute units.
    #[rust = "[Gpu::compute_units]"]
    row("get_num_sms", "device=", |e, _| Ok(compute_units(e))),
    /// The most shared memory that a workgroup can have, in bytes.
    #[rust = "[Gpu::shared_bytes]"]
    row("get_max_dynamic_shared_memory", "device=", |e, _| {
        Ok(Value::Int(e.request.target.architecture.shared_bytes.into()))
    }),
    /// TileLang's question for the target's 8-bit float, which on gfx942 is an `fnuz` one.
    #[rust = "[Gpu::architecture]"]
    row("determine_fp8_type", "fp8_format=", |e, a| {
        let e5m2 = e.str(a[0].or(Value::Str("e4m3")))?.contains("e5m2");
        let types = if e.request.target.architecture.name == "gfx942" {
            [DType::F8E4M3Fnuz, DType::F8E5M2Fnuz]
        } else {
            [DType::F8E4M3, DType::F8E5M2]
        };
        Ok(Value::from(types[usize::from(e5m2)]))
    }),
    /// TileLang's description of the target.
    #[rust = "[Builder::target]"]
    row("determine_target", "target= return_object=", |e, _| {
        let architecture = e.request.target.architecture;
        let kind = e.record(&[("name", Value::Str(if is_amd(e) { "hip" } else { "cuda" }))]);
        let name = (Value::Str(if is_amd(e) { "mcpu" } else { "arch" }), Value::Str(architecture.name));
        let attrs =
            e.dict(vec![name, (Value::Str("thread_warp_size"), Value::Int(architecture.wave_size.into()))]);
        Ok(e.record(&[("kind", kind), ("attrs", attrs)]))
    }),
];

/// What is answered from the target, with the module that has it in Python.
pub static MODULES: &[(&str, &[Builtin])] =
    &[("torch.cuda", TORCH_CUDA), ("torch", LIMITS), ("numpy", LIMITS)];

static TORCH_CUDA: &[Builtin] = &[
    row("is_available", "", |_, _| Ok(Value::Bool(true))),
    row("current_device", "", |_, _| Ok(Value::Int(0))),
    row("get_device_capability", "device=", |e, _| Ok(e.tuple(&capability(e)))),
    row("get_device_properties", "device=", |e, _| {
        let (architecture, [major, minor]) = (e.request.target.architecture, capability(e));
        // NVIDIA gives a workgroup 48 KiB unless it asks for more, and keeps 1 KiB of each unit.
        let most = architecture.shared_bytes;
        let (block, unit) = if is_amd(e) { (most, most) } else { (48 << 10, most + 1024) };
        Ok(e.record(&[
            ("major", major),
            ("minor", minor),
            ("multi_processor_count", compute_units(e)),
            ("warp_size", Value::Int(architecture.wave_size.into())),
            ("shared_memory_per_block_optin", Value::Int(architecture.shared_bytes.into())),
            ("shared_memory_per_block", Value::Int(block.into())),
            ("shared_memory_per_multiprocessor", Value::Int(unit.into())),
            ("max_threads_per_block", Value::Int(architecture.max_threads.into())),
            ("regs_per_multiprocessor", Value::Int(architecture.registers_per_unit.into())),
            ("gcnArchName", Value::Str(architecture.name)),
        ]))
    }),
];

static LIMITS: &[Builtin] = &[row("finfo|iinfo", "dtype", |e, a| {
    let dtype = e.dtype(a[0])?;
    let [least, most] = super::scalars::limits(dtype);
    let mut fields = vec![("min", least), ("max", most), ("bits", Value::Int(dtype.bits().into()))];
    if dtype.is_float() {
        let above_one = number::decode_float(dtype, number::encode_float(dtype, 1.0) + 1);
        let eps = above_one - 1.0;
        let tiny = Value::Float(number::decode_float(dtype, 1) / eps);
        fields.extend([("eps", Value::Float(eps)), ("tiny", tiny), ("smallest_normal", tiny)]);
    }
    Ok(e.record(&fields))
})];

fn is_amd(e: &Evaluator) -> bool {
    e.request.target.architecture.vendor == Vendor::Amd
}

/// `torch.version.hip` and `torch.version.cuda`, of which scripts ask only whether they are `None`.
pub fn version<'a>(e: &Evaluator<'a>, name: &str) -> Option<Value<'a>> {
    matches!(name, "hip" | "cuda")
        .then(|| if (name == "hip") == is_amd(e) { Value::Str("unknown") } else { Value::None })
}

fn compute_units<'a>(e: &Evaluator<'a>) -> Value<'a> {
    Value::Int(e.request.target.compute_units().into())
}

/// The two numbers that PyTorch reads from an architecture's name: 9 and 4 from `gfx942`, 9 and 0 from `sm_90a`.
fn capability<'a>(e: &Evaluator<'a>) -> [Value<'a>; 2] {
    let name = e.request.target.architecture.name;
    let digits = name.strip_prefix("gfx").map_or(name, |digits| &digits[..digits.len() - 1]);
    let number: i128 = digits.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap_or(0);
    [Value::Int(number / 10), Value::Int(number % 10)]
}

fn dimension<'a>(e: &mut Evaluator<'a>, dim: Value<'a>) -> Result<usize> {
    e.small(dim.or(Value::Int(0)), "a dimension")
}

fn shuffle<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], op: Option<Binary>) -> Result<Value<'a>> {
    let (value, lane, width) =
        (e.scalar(a[0])?, e.scalar(a[1])?, e.small(a[2].or(Value::Int(32)), "a width")?);
    e.builder.shuffle_by(op, value, lane, width).map(Value::from)
}

/// Combines a value over the threads along one axis, through shared memory, with the enclosing reducer.
fn all_reduce<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let reducer =
        e.reducer.ok_or_else(|| e.error("this must be inside `with T.attr(T.comm_reducer(...), ...)`"))?;
    if e.int(a[0])? != 1 || !e.truth(a[2])? {
        return Err(e.error("an all-reduce takes one value from every thread"));
    }
    let (value, axis) = (e.scalar(a[1])?, e.scalar(a[4])?);
    let own = (0..3).rev().map(|dim| e.builder.thread(dim)).collect::<Result<Vec<_>>>()?;
    let shape = (0..3)
        .rev()
        .map(|dim| e.builder.thread_extent(dim).map(builder::Value::from))
        .collect::<Result<Vec<_>>>()?;
    let dim = own
        .iter()
        .position(|&index| index == axis)
        .ok_or_else(|| e.error("an all-reduce runs along a thread index"))?;
    let all = e.builder.allocate("all_reduce", Space::Shared, e.builder.dtype(value), &shape)?;
    e.builder.store(all, &own, value)?;
    let other = |e: &mut Evaluator<'a>, index| {
        let mut at = own.clone();
        at[dim] = index;
        e.builder.load(all, &at).map(Value::from)
    };
    other(e, 0.into()).and_then(|first| e.write(a[3], first))?;
    let index = e.builder.begin_for("thread", [1.into(), shape[dim], 1.into()], Schedule::Serial)?;
    let operands = [e.read(a[3])?, other(e, index)?];
    super::python::apply(e, Value::Function(reducer), &operands).and_then(|total| e.write(a[3], total))?;
    e.builder.end().map(Value::from)
}
