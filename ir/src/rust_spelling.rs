//! Messages are written for scripts. This says what each of their names is called where a kernel is written in Rust.

/// A script's spelling and Rust's. Where one begins with another, the longer comes first.
const SPELLINGS: &[(&str, &str)] = &[
    ("`.astype(T.", "`.cast(DType::"),
    ("`.copy()`", "`.to_fragment()`"),
    ("`.view(T.uint8)`", "`.view(DType::U8, shape)`"),
    ("`T.Kernel`", "`f.kernel`"),
    ("`T.Parallel`", "`f.parallel`"),
    ("`T.Params` parameter", "checkpoint"),
    ("`T.Params`", "checkpoint"),
    ("`T.Persistent`", "`f.persistent`"),
    ("`T.Pipelined`", "`f.pipelined`"),
    ("`T.alloc_barrier`", "`f.barriers`"),
    ("`T.alloc_fragment(shape, dtype, layout=...)`", "`f.fragment(name, dtype, shape).with_layout(text)`"),
    ("`T.alloc_global`", "`f.scratch`"),
    ("`T.alloc_reducer`", "`f.reducer`"),
    ("`T.alloc_var`", "`let mut` or `f.variable`"),
    ("`T.atomic_add`", "`.atomic_add`"),
    ("`T.cast`", "`.cast`"),
    ("`T.clear(", "`Array::clear(&"),
    ("`T.const` size", "compile-time parameter"),
    ("`T.copy`", "`.copy_to`"),
    ("`T.dynamic(\"", "`f.large_size(\""),
    ("\", T.int64)`", "\")`"),
    ("`T.empty`", "`f.output` or `f.scratch`"),
    ("`T.if_then_else(index >= 0, x[T.max(index, 0)], 0)`", "`if index >= 0 { x[index] } else { 0 }`"),
    ("`T.im2col`", "`.im2col_to`"),
    ("`T.int64(...)`", "`.cast(DType::I64)`"),
    ("`T.int64`", "from `f.large_size`"),
    ("`T.io.prefetch`", "`.prefetch`"),
    ("`T.io.release`", "`.release`"),
    ("`T.io.store`", "`.store_as`"),
    ("`T.max(..., 0)`", "`.max(0)`"),
    ("`T.ptr`", "`DType::I64`"),
    ("`T.reinterpret`", "`.reinterpret`"),
    ("`T.serial`", "`f.serial`"),
    ("`T.uint64(...)`", "`.cast(DType::U64)`"),
    ("`T.unroll`", "`f.unrolled`"),
    ("`T.where`", "`.select`"),
    ("`dispatch=\"", "`f.dispatch(\""),
    ("`transpose_A` and `transpose_B`", "any transposition"),
    ("`with T.Kernel(...):`", "`f.kernel(...)`"),
    ("`with T.lane():`", "`f.scope(1)`"),
    ("the script", "the kernel"),
];

/// A message as a user of the Rust builder should read it.
pub fn in_rust(message: &str) -> String {
    let typed = |text: String, dtype: &crate::DType| {
        text.replace(&format!("DType::{dtype})"), &format!("DType::{dtype:?})"))
    };
    let respelt =
        SPELLINGS.iter().fold(message.to_owned(), |text, (script, rust)| text.replace(script, rust));
    crate::DType::ALL.iter().fold(respelt, typed)
}
