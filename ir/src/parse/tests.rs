use proptest::prelude::*;

use super::*;
use crate::{DType, Expr, Op};

/// Every kind of line that a pass may leave, as the printer writes it.
const EVERYTHING: &str = r##"kernel all(x: float16[n, 64] strides=[s, 1] misaligned, n: size int32, s: size int64, by: float32) grid=((n + 63) // 64, 2, 1) threads=128:
    residency 2
    assume n % 8 == 0
    execution persistent cluster_axis=1 workgroups_per_unit=2 starts_early shared_bytes=512 matrix_instruction="a \"b\""
    tensor_map(0): x as uint16[64, max(n, 1)] strides=[(s * 2) + -1] tile=[64, 8] swizzle=128
    shared tile: float16[2, 64] layout=[2:64@addr, 64:1@addr] offset(8) xor(6>3) address=0 pinned=128 settled purpose=stages
    shared ring: uint64[1, 2] settled=[1:2@addr, 2:1@addr] purpose=tokens(uses)
    local uses: int32[1]
    fragment f: float32[64, 64] group=64 layout=[64:1@lane, 64:1@reg] replicas(2:1@wave) of [60, 64]
    fragment q: float8_e4m3fn[64, 64]
    fragment scales: uint8[64, 2]
    shared flags: int32[1]
    global memory: uint8[1] address=0
    def outlined_0(thread, m: int32):
        first: int32 = llvm.amdgcn.readfirstlane.i32(thread + m)
        return first
    r: int32 = outlined_0(thread, n)
    v: float16x2 = x[s, r] where thread < n
    tile[thread] = [v.1, float16(0x7e01)] where ~(by <= -inf)
    old = atomic_or(flags[0], -(1))
    atomic_max(x[0, 0], float16(by / 1e-7)) where True
    w = shuffle_xor(fma(by, by, NaN), 1, width=32)
    for i, j in parallel(64, n, layout=[64:1@lane, 2:1@wave] of [64, 2]):
        f[i, j] = exp2(w) if i != j else reinterpret(int32((2.5)) ^ (i << 2), float32)
    for k in steady(4L, unroll=2, unmasked):
        loop:
            if k == 0L:
                break
            else:
                continue
    scope threads=64:
        gemm(q, q, scales, scales, f, transpose_b, policy=FullRow, variant="#")
        reduce_absmax(f[0:+2, 0:+64], tile[0:+2, 5], dim=1, accumulate)
        scan_sum(f, dim=0, reverse)
    wave_role threads 0..64:
        open(ring[0], parity=0, waves=4)
        acquire(ring[0], parity=r & 1, bytes=16)
        fill_stage ring[0], parity=0:
            copy(x[r:+2, 0:+64], tile)
        await(ring[0], parity=0)
        release(ring[0], parity=0)
    async_copy:
        no_barrier:
            pass
    async_wait(pending=1)
    mma_wait([f], pending=0)
    barrier(global)
    fence("agent")
    a: uint32, b: int64 = asm "mov $0, $2;\n" "=r,=l,l"(tensor_map(0), address(tile), splat(by, 4)) reads x, memory writes tile
    c: float16, d: float16 = invoke "own.load" effect call "a request"(0, r) passing(read tile, int32) returning(float16x2 as uint32)
"##;

fn read(text: &str) -> Result<Kernel> {
    kernel(text, Stage::Mixed)
}

#[test]
fn every_kind_of_line_reads_back() {
    assert_eq!(read(EVERYTHING).unwrap().to_string(), EVERYTHING);
}

#[test]
fn text_by_hand_may_differ_from_what_is_printed() {
    let text = "
        # A comment.
        @3 = kernel k(x: int32[8],) grid=(2) threads=64:
          for i in range(2):
              twice = i*2  # Another.

              x[twice] = 1 if twice >= 1 else 0x10
          local late: int32[1]
          for i in range(2):
              late[0] = 1 + 2 * i - 3";
    let printed = "\
kernel k(x: int32[8]) grid=(2, 1, 1) threads=64:
    local late: int32[1]
    for i in range(2):
        x[i * 2] = 1 if 1 <= i * 2 else 16
    for i_1 in range(2):
        late[0] = 1 + 2 * i_1 - 3
";
    assert_eq!(read(text).unwrap().to_string(), printed);
}

#[test]
fn any_names_read_back() {
    let mut kernel = read(EVERYTHING).unwrap();
    let names = [
        "thread",
        "",
        "v0",
        "t0",
        "1st, or so",
        "for",
        "shared",
        "loop",
        "max",
        "é",
        "int32",
        "fence",
        "pass",
    ];
    for name in names {
        kernel.name = name.to_owned();
        for other in names {
            kernel.exprs.vars.values_mut().for_each(|var| var.name = name.to_owned());
            kernel.buffers.values_mut().for_each(|buffer| buffer.name = other.to_owned());
            let text = kernel.to_string();
            assert_eq!(read(&text).map(|kernel| kernel.to_string()), Ok(text));
        }
    }
}

#[test]
fn an_error_has_its_line_and_column() {
    for (lines, place, message) in [
        ("x[0] = y", (2, 12), "`y` is not defined"),
        ("x[0] = 1.0 + 1", (2, 16), "the operands are float32 and int32"),
        ("x[0] = x[1]", (2, 12), "cannot be read in an expression"),
        ("x[0] = 1.0 2.0", (2, 16), "expected the end of the line, and found `2`"),
        ("x[3000000000] = 1.0", (2, 7), "`3000000000` is no int32"),
        ("x[0] = 1.0 // 2.0", (2, 16), "`//` cannot divide float32"),
        ("x[0 = 1.0", (2, 9), "expected `,` or `]`"),
        ("x = 1", (2, 5), "`x` is defined already"),
        ("thread = 1", (2, 5), "reserved"),
        ("v = llvm.f()", (2, 5), "needs its type"),
        ("outlined_0()", (2, 5), "outlined code that has been defined"),
        ("loop:", (2, 10), "an indented block must follow"),
        ("barrier()\n      barrier()", (3, 7), "not indented like"),
        ("barrier()\nbarrier()", (3, 1), "outside the kernel"),
        ("shared s: int32[4] layout=[2@addr]", (2, 31), "count to 2, not 4"),
        ("shared s: int32[4] purpose=mirror(f)", (2, 39), "a buffer that has been declared"),
        ("x[0] = 1", (2, 5), "`x` holds float32, and is accessed as int32"),
        ("loop:\n        v = x[0]\n    x[0] = v", (4, 5), "used after its block has ended"),
    ] {
        let fault = read(&format!("kernel k(x: float32[8]) threads=64:\n    {lines}")).expect_err(lines);
        let (span, _) = fault.labels[0];
        assert!(
            (span.line, span.column + 1) == place && fault.message.contains(message),
            "{lines}: {fault:?}"
        );
    }
}

#[test]
fn nesting_has_a_limit() {
    let blocks = |depth: usize| {
        (1..=depth).map(|n| format!("{:n$}loop:\n", "")).collect::<String>()
            + &" ".repeat(depth + 1)
            + "break"
    };
    let read = |body: &str| read(&format!("kernel k(x: int32[1]) threads=64:\n{body}"));
    read(&blocks(MAX_NESTING)).unwrap();
    let deep = ["(", "~", "abs(", "[", "1 if True else ", "1 + ("]
        .map(|start| format!(" x[0] = {}", start.repeat(100_000)));
    for body in
        deep.into_iter().chain([blocks(2000), format!(" tensor_map(0): x as int32[{}", "(".repeat(100_000))])
    {
        assert!(read(&body).unwrap_err().message.contains("nest more than"));
    }
}

proptest! {
    #[test]
    fn a_constant_keeps_its_bits(dtype in prop::sample::select(DType::ALL), bits: u64, high_ones in 0..14u32) {
        // Ones at the top make infinities and NaNs common.
        let bits = (bits | !(u64::MAX >> high_ones)) >> if dtype == DType::Bool { 63 } else { 64 - dtype.bits() };
        let mut kernel = read(&format!("kernel k(x: {dtype}[1]) threads=1:\n x[0] = {dtype}(0)")).unwrap();
        let constant = kernel.exprs.intern(Expr::Const(bits), dtype);
        let Op::Store { value, .. } = &mut kernel.body[0].op else { unreachable!() };
        *value = constant;
        let again = read(&kernel.to_string()).unwrap();
        prop_assert_eq!(&again.exprs[again.body[0].op.exprs()[0]], &Expr::Const(bits));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn damaged_text_is_refused_or_reads_back(changes in prop::collection::vec(any::<[prop::sample::Index; 3]>(), 1..3)) {
        let mut pieces: Vec<&str> = EVERYTHING.split_inclusive(|c| !is_name_character(c)).flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.len() - 1))).collect();
        for [place, other, kind] in changes {
            let place = place.index(pieces.len());
            let other = pieces[other.index(pieces.len())];
            pieces[place] = *kind.get(&["", "0", "4294967295", "é", "→", other, other, other]);
        }
        if let Ok(kernel) = read(&pieces.concat()) {
            let text = kernel.to_string();
            prop_assert_eq!(read(&text).map(|kernel| kernel.to_string()), Ok(text));
        }
    }
}
