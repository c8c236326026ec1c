//! TileLang's names for kernels that are scheduled by hand: roles, `mbarrier`s, named barriers, and asynchronous copies
//! and GEMMs.

use wavetile_ir::builder::{self, Place, Result, TensorCopy};
use wavetile_ir::{Asynchronous, Binary, SyncKind};

use super::warps::flag;
use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

pub const TABLE: &[Builtin] = operations![
    /// In `with`, has only these warpgroups of 128 threads run the block, as a role; with -1, all.
    #[rust = "a branch on [Builder::in_warpgroups]"]
    row("ws|WarpSpecialize", "*warp_group_idx", |e, a| {
        if e.items(a[0])?.iter().any(|warpgroup| warpgroup.as_int() == Some(-1)) {
            return Ok(e.record(&[("role", Value::Bool(true))]));
        }
        let warpgroups = counts(e, a[0], "a warpgroup")?;
        let condition = e.builder.in_warpgroups(&warpgroups)?;
        Ok(e.record(&[("role", condition.into())]))
    }),
    /// Whether this is the first thread of its group of so many, or with 0 of the workgroup.
    #[rust = "[Builder::elect]"]
    row("shuffle_elect", "thread_extent", |e, a| {
        let threads = e.small(a[0], "a number of threads")?;
        e.builder.elect(threads).map(Value::from)
    }),
    /// Makes the threads meet, and gives in how many the predicate holds.
    #[rust = "[Builder::count_threads]"]
    row("syncthreads_count", "predicate", |e, a| vote(e, Binary::Ne, a[0]).map(Value::from)),
    /// The same, and gives 1 if it holds in any, and otherwise 0.
    #[rust = "[Builder::count_threads]"]
    row("syncthreads_or", "predicate", |e, a| vote(e, Binary::Ne, a[0]).and_then(|count| flag(e, Binary::Ne, count))),
    /// The same, and gives 1 if it holds in all.
    #[rust = "[Builder::count_threads]"]
    row("syncthreads_and", "predicate", |e, a| vote(e, Binary::Eq, a[0]).and_then(|count| flag(e, Binary::Eq, count))),
    /// An `mbarrier` whose phases each end after this many arrivals, or one for each count of a list.
    #[rust = "[Builder::barriers]"]
    row("alloc_barrier", "arrive_count", |e, a| {
        let arrivals = counts(e, a[0], "`arrive_count`")?;
        e.builder.barriers(&arrivals).map(Value::from)
    }),
    /// Has each thread arrive at an `mbarrier`.
    #[rust = "[Barrier::arrive]"]
    row("barrier_arrive|mbarrier_arrive|ptx_arrive_barrier", "&mbarrier|barrier_id cta_id=", |e, a| {
        if !a[1].is_none() {
            return Err(no_clusters(e, "cta_id"));
        }
        on_barrier(e, SyncKind::Arrive, &a[..1])
    }),
    /// Waits until the `mbarrier`'s phase of this parity has ended. On a new one, parity 1 has.
    #[rust = "[Barrier::wait]"]
    row("barrier_wait|mbarrier_wait_parity", "&mbarrier parity", |e, a| on_barrier(e, SyncKind::Wait, a)),
    /// Has the `mbarrier`'s phase also wait for this many bytes. `tma_copy` announces its own.
    #[rust = "[Barrier::expect]"]
    row("mbarrier_expect_tx", "&mbarrier tx", |e, a| on_barrier(e, SyncKind::Expect, a)),
    /// `mbarrier_expect_tx`, and then `barrier_arrive`.
    #[rust = "[Barrier::expect], [Barrier::arrive]"]
    row("mbarrier_arrive_expect_tx|ptx_arrive_barrier_expect_tx", "&mbarrier|barrier_id tx|byte_count", |e, a| {
        on_barrier(e, SyncKind::Expect, a).and_then(|_| on_barrier(e, SyncKind::Arrive, &a[..1]))
    }),
    /// Arrives at a named barrier, where others wait with `sync_threads`, and goes on.
    #[rust = "[Builder::named_arrive]"]
    row("named_barrier_arrive", "barrier_id thread_count", |e, a| step(e, SyncKind::NamedArrive, None, a)),
    /// Starts a copy by TMA: to a shared tile, for which `barrier`'s phase waits, or from one, as a group of stores.
    #[rust = "[Array::start_load], [Array::start_store]"]
    row("tma_copy", "&src &dst &barrier= cluster_mask= leader_scope_threads= eviction_policy= annotations=", tma_copy),
    /// Closes a group of stores by TMA. Each `tma_copy` closes its own.
    #[rust = "[Builder::commit] of [Work::Stores]"]
    row("tma_store_arrive", "", |e, a| step(e, SyncKind::CommitStores, None, a)),
    /// Waits until at most `count` groups of stores have yet to read their tiles, or without `read` to end.
    #[rust = "[Builder::wait_for] of [Work::Stores] or [Work::ReadsOfStores]"]
    row("tma_store_wait", "count= read=", |e, a| {
        let reads = Value::Int(e.truth(a[1].or(Value::Bool(true)))?.into());
        step(e, SyncKind::WaitStores, None, &[a[0].or(Value::Int(0)), reads])
    }),
    /// Starts a copy to a shared tile by `cp.async`, as a group of copies.
    #[rust = "[Array::start_copy]"]
    row("async_copy", "&src &dst ~", |e, a| {
        let (from, to) = (e.source(a[0])?, e.place(a[1])?);
        e.builder.async_copy(&from, &to).map(Value::from)
    }),
    /// Has each thread start a copy of consecutive elements, or of zeros where `predicate` is false.
    #[rust = "[Array::start_run]"]
    row("ptx_cp_async", "&dst_access_ptr &src_access_ptr num_elems predicate=", |e, a| {
        let (to, from) = (pointee(e, a[0])?, pointee(e, a[1])?);
        let (count, condition) = (e.small(a[2], "`num_elems`")?, (!a[3].is_none()).then(|| e.scalar(a[3])).transpose()?);
        e.builder.async_run([&from, &to], count, condition).map(Value::from)
    }),
    /// Names the element that `ptx_cp_async` starts at: `offset` after the first of `base`.
    #[rust = "an element of an [Array]"]
    row("access_ptr|address_of", "&base access_type= *extents offset= extent= ignore_last_ndim=", |e, a| {
        e.place(a[0])?;
        if e.int(a[5].or(Value::Int(0)))? != 0 {
            return Err(e.error("`ignore_last_ndim` is not supported").help("give those dimensions the index 0"));
        }
        Ok(e.record(&[("base", a[0]), ("offset", a[3].or(Value::Int(0)))]))
    }),
    /// The same in TVM's spelling: `offset` after the first element of `x.data`.
    #[rust = "an element of an [Array]"]
    row("tvm_access_ptr", "ptype &data offset extent rw_mask", |e, a| {
        let array = e.place(a[1])?.array;
        let (given, own) = (e.dtype(a[0])?, e.builder.element_type(array));
        if given != own {
            return Err(e.error(format!("these elements are {own}, not {given}")).help("`T.view` gives them another type"));
        }
        Ok(e.record(&[("base", a[1]), ("offset", a[2])]))
    }),
    /// The type of the elements, for `tvm_access_ptr`.
    #[rust = "an element of an [Array]"]
    row("type_annotation", "dtype", |e, a| e.dtype(a[0]).map(|_| a[0])),
    /// Closes a group of the thread's copies by `cp.async`.
    #[rust = "[Builder::commit] of [Work::Copies]"]
    row("ptx_commit_group", "", |e, a| step(e, SyncKind::CommitCopies, None, a)),
    /// Waits until at most `num` of those groups are unfinished.
    #[rust = "[Builder::wait_for] of [Work::Copies]"]
    row("ptx_wait_group", "num", |e, a| step(e, SyncKind::WaitCopies, None, a)),
    /// Has each thread arrive at an `mbarrier` once its copies by `cp.async` have landed.
    #[rust = "[Barrier::arrive_after_copies]"]
    row("cp_async_barrier_noinc", "&barrier", |e, a| on_barrier(e, SyncKind::ArriveAfterCopies, a)),
    /// Starts a `gemm`, as a group of GEMMs.
    #[rust = "[Array::start_gemm]"]
    row("wgmma_gemm", "&A &B &C transpose_A= transpose_B= policy= clear_accum= annotations=", |e, a| {
        e.builder.begin_async(Asynchronous::Gemm)?;
        super::tiles::gemm(e, &[&a[..7], &[Value::None; 3]].concat())?;
        e.builder.end()?;
        match annotation(e, a[7], "wg_wait")? {
            pending if pending.as_int().is_some_and(|pending| pending >= 0) => step(e, SyncKind::WaitGemms, None, &[pending]),
            _ => Ok(Value::None),
        }
    }),
    /// Waits until at most this many groups of GEMMs are unfinished.
    #[rust = "[Builder::wait_for] of [Work::Gemms]"]
    row("wait_wgmma|warpgroup_wait", "id|num_mma", |e, a| step(e, SyncKind::WaitGemms, None, a)),
    /// Closes a group of GEMMs. Each `wgmma_gemm` closes its own.
    #[rust = "[Builder::commit] of [Work::Gemms]"]
    row("warpgroup_commit_batch", "", |e, a| step(e, SyncKind::CommitGemms, None, a)),
    /// Fences that every GEMM, wait and new barrier has already.
    #[rust = "none is needed; see [Array::start_gemm]"]
    row("warpgroup_arrive|warpgroup_fence_operand|ptx_fence_barrier_init", "&buffer_or_ptr= offset= num_regs= dtype=", |_, _| {
        Ok(Value::None)
    }),
    /// Shows the thread's writes to shared memory to TMA and the tensor cores. The compiler adds those that barriers need.
    #[rust = "[Builder::proxy_fence]"]
    row("fence_proxy_async", "", |e, a| step(e, SyncKind::ProxyFence, None, a)),
    /// Has each thread of the role keep this many registers, which is more than it has, or fewer.
    #[rust = "[Builder::claim_registers], [Builder::yield_registers]"]
    row("set_max_nreg", "reg_count is_inc", |e, a| {
        let grows = e.truth(a[1])?;
        registers(e, a[0], grows)
    }),
    /// `set_max_nreg` to more, 240 by default.
    #[rust = "[Builder::claim_registers]"]
    row("inc_max_nreg|annotate_consumer_reg_alloc", "reg_count=", |e, a| registers(e, a[0].or(Value::Int(240)), true)),
    /// `set_max_nreg` to fewer, 24 by default.
    #[rust = "[Builder::yield_registers]"]
    row("dec_max_nreg|annotate_producer_reg_dealloc", "reg_count=", |e, a| registers(e, a[0].or(Value::Int(24)), false)),
    /// Waits for the launch before, and lets this kernel start before that has ended.
    #[rust = "[Builder::wait_for_launch]"]
    row("pdl_sync", "", |e, a| step(e, SyncKind::WaitForLaunch, None, a)),
    /// Lets the next launch start, if that waits for this one by itself.
    #[rust = "[Builder::trigger_launch]"]
    row("pdl_trigger", "", |e, a| step(e, SyncKind::TriggerLaunch, None, a)),
];

/// The count of the threads whose predicate compares so with zero.
fn vote<'a>(e: &mut Evaluator<'a>, op: Binary, predicate: Value<'a>) -> Result<builder::Value> {
    let holds = e.scalar(predicate).and_then(|predicate| e.builder.binary(op, predicate, 0.into()))?;
    e.builder.count_threads(holds)
}

/// One number, or a list of them.
fn counts<'a>(e: &mut Evaluator<'a>, value: Value<'a>, what: &str) -> Result<Vec<u32>> {
    let items = if let Value::Tuple(_) | Value::List(_) = value { e.items(value)? } else { vec![value] };
    items.into_iter().map(|item| e.small(item, what)).collect()
}

fn step<'a>(
    e: &mut Evaluator<'a>,
    kind: SyncKind,
    barrier: Option<&Place>,
    operands: &[Value<'a>],
) -> Result<Value<'a>> {
    let operands = operands.iter().map(|&operand| e.scalar(operand)).collect::<Result<Vec<_>>>()?;
    e.builder.synchronize(kind, barrier, &operands).map(Value::from)
}

fn on_barrier<'a>(e: &mut Evaluator<'a>, kind: SyncKind, a: &[Value<'a>]) -> Result<Value<'a>> {
    e.place(a[0]).and_then(|barrier| step(e, kind, Some(&barrier), &a[1..]))
}

fn registers<'a>(e: &mut Evaluator<'a>, count: Value<'a>, grows: bool) -> Result<Value<'a>> {
    step(e, SyncKind::SetRegisters, None, &[count, Value::Int(grows.into())])
}

fn no_clusters(e: &Evaluator, parameter: &str) -> wavetile_ir::Diagnostic {
    e.error(format!("`{parameter}` needs clusters of workgroups, which only `T.cuda` and `T.ptx` have"))
        .help("leave it out, so that each workgroup has its own copies and barriers")
}

/// The element that `access_ptr` names.
fn pointee<'a>(e: &mut Evaluator<'a>, pointer: Value<'a>) -> Result<Place> {
    let Value::Record(&[("base", base), ("offset", offset)]) = pointer else { return e.place(pointer) };
    let (base, offset) = (e.place(base)?, e.scalar(offset)?);
    e.builder.element_after(&base, offset)
}

/// What a dict of annotations has for a key, or `None`.
fn annotation<'a>(e: &mut Evaluator<'a>, annotations: Value<'a>, key: &'static str) -> Result<Value<'a>> {
    if annotations.is_none() {
        return Ok(Value::None);
    }
    let get = e.attribute(annotations, "get")?;
    super::python::apply(e, get, &[Value::Str(key)])
}

fn tma_copy<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let mut option = |key, given| annotation(e, a[6], key).map(|annotated| annotated.or(given));
    let (mask, group) = (option("cluster_mask", a[3])?, option("leader_scope_threads", a[4])?);
    let arrives = option("emit_arrive", Value::Bool(false))?;
    if !mask.is_none() {
        return Err(no_clusters(e, "cluster_mask"));
    }
    let group: Option<u32> =
        (!group.is_none()).then(|| e.small(group, "`leader_scope_threads`")).transpose()?;
    if group.is_some_and(|threads| threads == 0 || !threads.is_multiple_of(32)) {
        return Err(e.error("`leader_scope_threads` must be a positive multiple of 32"));
    }
    let barrier = (!a[2].is_none()).then(|| e.place(a[2])).transpose()?;
    let (from, to, arrives) = (e.source(a[0])?, e.place(a[1])?, e.truth(arrives)?);
    e.builder.tensor_copy(&from, &to, &TensorCopy { barrier, group, arrives }).map(Value::from)
}
