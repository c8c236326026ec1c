//! Extends wavetile from outside: a tag, an intrinsic and a variant, and a kernel and a program that use them.
//!
//! The kernel counts the set bits in each row of a matrix of words, and the program ranks rows by that count.

use wavetile::builder::{Array, Builder, Primitive, Variant};
use wavetile::{Compiler, DType, Intrinsic, Result, Tag};

/// The words in a row.
pub const WORDS: u32 = 12;
/// The rows that a workgroup takes.
const ROWS: u32 = 64;

/// A compiler that knows one partition of an MI300X, `T.ext.popcount`, and a sum for short rows.
pub fn compiler() -> Result<Compiler> {
    let partition = Tag::new("example/mi300x-cpx", "amd/mi300x").compute_units(38);
    let popcount = Intrinsic::new("popcount")
        .input("word", DType::U32)
        .output("count", DType::I32)
        .per_lane()
        .amd("v_bcnt_u32_b32 {count}, {word}, 0")
        .nvidia("popc.b32 {count}, {word};");
    Ok(Compiler::new().tag(partition)?.intrinsic(popcount)?.variant(short_rows()))
}

/// Sums each row in one thread.
fn short_rows() -> Variant {
    let variant = Variant::new("short_rows", Primitive::Sum, |f, site| {
        let (from, to, shape) = (site.operand(0), site.operand(1), site.shape(0));
        f.parallel([shape[0]], |[row]| {
            let term = |column: u32| from[(row, column)].cast(site.dtype(1));
            to.store([row], (1..shape[1]).map(term).fold(term(0), |sum, term| sum + term));
        });
    });
    variant.when(|site| match site.shape(0) {
        [_, ..=16] => Ok(()),
        shape => Err(format!("it takes a matrix with rows of 16 or fewer, not {shape:?}")),
    })
}

/// Launches a kernel that counts the set bits of each row of `words`.
fn count_bits<'b>(f: &'b Builder, words: &Array<'b>, counts: &Array<'b>) {
    f.kernel([f.size("rows").ceil_div(ROWS)], 64, |[block]| {
        let bits = f.fragment("bits", DType::I32, [ROWS, WORDS]);
        let sums = f.fragment("sums", DType::I32, [ROWS]);
        f.parallel([ROWS, WORDS], |[i, j]| {
            bits.store([i, j], f.call("ext.popcount", &[words.load([block * ROWS + i, j])]).get(0));
        });
        f.dispatch("short_rows", || bits.sum_to(1, sums));
        sums.copy_to(counts.at([block * ROWS]));
    });
}

/// A function of one kernel: `counts = kernel(words)`.
pub fn kernel(f: &Builder) {
    let rows = f.size("rows");
    let words = f.tensor("words", DType::U32, (rows, WORDS));
    count_bits(f, &words, &f.output("counts", DType::I32, [rows]));
}

/// A program of two, with a tensor between them: for each row, how many rows have fewer bits.
pub fn program(f: &Builder) {
    let rows = f.size("rows");
    let words = f.tensor("words", DType::U32, (rows, WORDS));
    let (counts, ranks) = (f.scratch("counts", DType::I32, [rows]), f.output("ranks", DType::I32, [rows]));
    count_bits(f, &words, &counts);
    f.kernel([rows.ceil_div(ROWS)], ROWS, |[block]| {
        let (row, rank) = (block * ROWS + f.thread(), f.variable(0));
        f.serial(rows, |other| rank.set(rank.get() + counts[other].less_than(counts[row])));
        ranks.store(row, rank.get());
    });
}

/// A function that is refused, with an error that points at its line here.
pub fn mistake(f: &Builder) {
    let x = f.tensor("x", DType::F32, [64]);
    f.kernel([1], 64, |[_]| x.store([f.thread()], f.call("ext.popcount", &[x.load([0])]).get(0)));
}
