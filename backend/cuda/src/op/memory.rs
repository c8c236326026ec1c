//! The instructions that move data.

use wavetile_ir::{DType, Intrinsic, Type};

use super::{in_place, placeholders, ptx};

/// `(map)`.
pub const PREFETCH_TENSOR_MAP: Intrinsic = ptx("prefetch.tensormap [$0];", "l");
/// Closes a group of the thread's tensor stores, and waits for all its groups.
pub const BULK_COMMIT: Intrinsic = ptx("cp.async.bulk.commit_group;", "~{memory}");
pub const BULK_WAIT: Intrinsic = ptx("cp.async.bulk.wait_group 0;", "~{memory}");
/// Waits until all but the last groups have read their source: `(pending)`.
pub const BULK_WAIT_FOR_READS: Intrinsic = ptx("cp.async.bulk.wait_group.read $0;", "n,~{memory}");
/// The same, until they have ended.
pub const BULK_WAIT_FOR_WRITES: Intrinsic = ptx("cp.async.bulk.wait_group $0;", "n,~{memory}");
/// Closes a group of the thread's `cp.async`, and waits until all but the last groups have landed: `(pending)`.
pub const ASYNC_COPY_COMMIT: Intrinsic = ptx("cp.async.commit_group;", "~{memory}");
pub const ASYNC_COPY_WAIT: Intrinsic = ptx("cp.async.wait_group $0;", "n,~{memory}");
pub const ASYNC_COPY_WAIT_FOR_ALL: Intrinsic = ptx("cp.async.wait_all;", "~{memory}");
/// Arrives at an `mbarrier` once the thread's `cp.async` have landed: `(barrier)`.
pub const ASYNC_COPY_ARRIVE: Intrinsic =
    ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", "r,~{memory}");

/// `cp.async` of 4, 8 or 16 bytes, or of zeros: `(destination, source, its offset, whether to write zeros)`.
pub fn async_copy(bytes: u32) -> Intrinsic {
    let cache = if bytes == 16 { "cg" } else { "ca" };
    Intrinsic::Assembly {
        template: format!("cp.async.{cache}.shared.global [$0], [$1+$2], {bytes}, $3;").into(),
        constraints: "r,l,n,b,~{memory}".into(),
    }
}

/// The words that move this many bytes, their constraint, and the instruction's suffix.
pub fn words(bytes: u32) -> (Type, &'static str, &'static str) {
    let (dtype, length, constraint, suffix) = match bytes {
        2 => (DType::U16, 1, "h", "b16"),
        4 => (DType::U32, 1, "r", "b32"),
        8 => (DType::U32, 2, "r", "v2.b32"),
        _ => (DType::U32, 4, "r", "v4.b32"),
    };
    (Type { dtype, length }, constraint, suffix)
}

/// A load from global memory that leaves its words as they were where it is not done:
/// `(words..., address, offset, predicate)`.
pub fn load_if(bytes: u32, read_only: bool) -> Intrinsic {
    let (Type { length, .. }, constraint, suffix) = words(bytes);
    let (count, cache) = (length as usize, if read_only { ".nc" } else { "" });
    let (results, first) = (placeholders(0, count), 2 * count);
    Intrinsic::Assembly {
        template: format!(
            "@${} ld.global{cache}.{suffix} {{{results}}}, [${first}+${}];",
            first + 2,
            first + 1
        )
        .into(),
        constraints: format!("{},l,n,b,~{{memory}}", in_place(count, constraint)).into(),
    }
}

/// A store to global memory: `(words..., address, offset, predicate)`.
pub fn store_if(bytes: u32) -> Intrinsic {
    let (Type { length, .. }, constraint, suffix) = words(bytes);
    let count = length as usize;
    Intrinsic::Assembly {
        template: format!(
            "@${} st.global.{suffix} [${count}+${}], {{{}}};",
            count + 2,
            count + 1,
            placeholders(0, count)
        )
        .into(),
        constraints: format!("{}l,n,b,~{{memory}}", format!("{constraint},").repeat(count)).into(),
    }
}

/// What follows `ldmatrix.` or `stmatrix.` for so many matrices of 8×8 16-bit elements, `turned` or not.
pub fn matrices(count: u32, turned: bool) -> String {
    format!("sync.aligned.m8n8.x{count}{}.shared.b16", if turned { ".trans" } else { "" })
}

/// `(the address of the lane's row)`. It gives a word of each matrix.
pub fn load_matrices(count: u32, turned: bool) -> Intrinsic {
    let (form, count) = (matrices(count, turned), count as usize);
    Intrinsic::Assembly {
        template: format!("ldmatrix.{form} {{{}}}, [${count}];", placeholders(0, count)).into(),
        constraints: format!("{}r,~{{memory}}", "=r,".repeat(count)).into(),
    }
}

/// `(the address of the lane's row, a word of each matrix...)`.
pub fn store_matrices(count: u32, turned: bool) -> Intrinsic {
    let (form, count) = (matrices(count, turned), count as usize);
    Intrinsic::Assembly {
        template: format!("stmatrix.{form} [$0], {{{}}};", placeholders(1, count)).into(),
        constraints: format!("r,{}~{{memory}}", "r,".repeat(count)).into(),
    }
}

/// Where a tensor copy may land.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// In the workgroup, from PTX 8.6 on. On a desktop's Blackwell, the other forms are calls of a slow routine.
    Own,
    /// In any one workgroup of the cluster.
    Cluster,
    /// In each workgroup that has its bit set in a last operand.
    Multicast,
}

/// A tensor copy from global to shared memory: `(destination, map, barrier, coordinates...)`.
pub fn tensor_load(rank: usize, reach: Reach) -> Intrinsic {
    let (suffix, ranks, constraint) = match reach {
        Reach::Multicast => (".multicast::cluster", format!(", ${}", 3 + rank), "h,"),
        _ => Default::default(),
    };
    let space = if reach == Reach::Own { "cta" } else { "cluster" };
    let operands = format!("[$0], [$1, {{{}}}], [$2]{ranks}", placeholders(3, rank));
    Intrinsic::Assembly {
        template: format!(
            "cp.async.bulk.tensor.{rank}d.shared::{space}.global.mbarrier::complete_tx::bytes{suffix} {operands};"
        )
        .into(),
        constraints: format!("r,l,r,{}{constraint}~{{memory}}", "r,".repeat(rank)).into(),
    }
}

/// `(address, two words)`.
pub const STORE_PAIR: Intrinsic = ptx("st.shared.v2.b32 [$0], {$1, $2};", "r,r,r,~{memory}");

/// A tensor copy from shared to global memory, which may add to what is there. One lane of the warp starts it:
/// `(source, map, coordinates...)`.
pub fn tensor_store(rank: usize, adds: bool) -> Intrinsic {
    store_tensor(rank, adds, |copy| {
        format!("{{\n\t.reg .pred one;\n\telect.sync _|one, 0xffffffff;\n\t@one {copy}\n\t}}")
    })
}

/// The same copy, which each thread that gets to it starts.
pub fn tensor_store_by_thread(rank: usize) -> Intrinsic {
    store_tensor(rank, false, |copy| copy)
}

fn store_tensor(rank: usize, adds: bool, wrap: impl Fn(String) -> String) -> Intrinsic {
    let (reduce, add) = if adds { (".reduce", ".add") } else { ("", "") };
    let copy = format!(
        "cp{reduce}.async.bulk.tensor.{rank}d.global.shared::cta{add}.bulk_group [$1, {{{}}}], [$0];",
        placeholders(2, rank)
    );
    Intrinsic::Assembly {
        template: wrap(copy).into(),
        constraints: format!("r,l,{}~{{memory}}", "r,".repeat(rank)).into(),
    }
}
