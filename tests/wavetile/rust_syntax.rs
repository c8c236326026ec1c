//! `#[kernel]` against rustc: each body is also compiled as plain Rust, and the two must give the same numbers.

use std::cell::Cell;
use std::ops::{Index, IndexMut};

use wavetile::prelude::*;

use crate::harness;

const LENGTH: usize = 16;

/// A tensor of the host, which takes any integer as an index.
struct Plain<T>(Vec<T>);

impl<T, I: TryInto<usize>> Index<I> for Plain<T> {
    type Output = T;

    fn index(&self, index: I) -> &T {
        &self.0[index.try_into().ok().unwrap()]
    }
}

impl<T, I: TryInto<usize>> IndexMut<I> for Plain<T> {
    fn index_mut(&mut self, index: I) -> &mut T {
        &mut self.0[index.try_into().ok().unwrap()]
    }
}

fn inputs() -> (Vec<i32>, Vec<f32>) {
    let ints = vec![7, -3, 12, 0, -25, 9, 100_000, -8, 1, 27, -1, 6, 33, -70_000, 2, 5];
    (ints.clone(), ints.iter().map(|&int| (int % 50) as f32 * 0.25).collect())
}

/// Each body reads `x` of `i32`, `v` of `f32` and the number `n`, and writes `y` of `f64`.
macro_rules! like_rust {
    ($($name:ident |$x:ident, $v:ident, $n:ident, $y:ident| { $($body:tt)* })*) => {$(
        #[test]
        #[allow(unused_variables, clippy::all)]
        fn $name() {
            #[kernel]
            fn built(f: &Builder, $x: Tensor<i32, LENGTH>, $v: Tensor<f32, LENGTH>, $n: i32) -> Tensor {
                let $y = f.zeros(DType::F64, LENGTH);
                for _ in f.kernel(1, 1) {
                    $($body)*
                }
                $y
            }

            let (device, (ints, floats)) = (harness::device(), inputs());
            let x = device.upload(&HostTensor::from_slice(&[LENGTH as u64], &ints).unwrap()).unwrap();
            let v = device.upload(&HostTensor::from_slice(&[LENGTH as u64], &floats).unwrap()).unwrap();
            let kernel = built::new(&device);
            for $n in [0, 1, 5, 16] {
                let found = kernel.launch(&x, &v, $n).unwrap().download().unwrap().to_f64();
                let ($x, $v, mut $y) = (Plain(ints.clone()), Plain(floats.clone()), Plain(vec![0f64; LENGTH]));
                { $($body)* }
                assert_eq!(found, $y.0, "with n = {}", $n);
            }
        }
    )*};
}

struct Halves<T> {
    low: T,
}

like_rust! {
    a_sum_is_carried |x, v, n, y| {
        let mut sum = 0;
        for i in 0..n {
            sum = sum + x[i];
            y[i] = sum as f64;
        }
    }

    a_condition_assigns |x, v, n, y| {
        let (zero, mut s) = (v[3], v[0]);
        if n > 2 {
            s = zero;
        }
        y[0] = s as f64;
    }

    a_wide_literal_widens |x, v, n, y| {
        y[0] = (x[6] as i64 * (1i64 << 30)) as f64;
        y[1] = (((n as u64) << 40) + 3u64) as f64;
    }

    division_rounds_towards_zero |x, v, n, y| {
        for i in 0..8 {
            y[2 * i] = (x[i] / 4 + (i - 5) / 2 + 100 / (n + 1)) as f64;
            y[2 * i + 1] = (x[i] % -4 + (i - 5) % 3) as f64 + (v[i] % 0.75) as f64;
        }
        let mut left = x[4];
        left /= 2;
        left %= 5;
        y[0] += left as f64;
        y[1] /= 2.0;
    }

    literals_come_first |x, v, n, y| {
        y[0] = (1.0 / v[2] * 3.0).abs().floor() as f64;
        y[1] = (2 * x[1] - 1).abs() as f64;
        y[2] = (1.0 - v[0]).max(-0.5) as f64;
    }

    loops_break_and_continue |x, v, n, y| {
        let (mut last, mut count) = (-1, 0);
        for i in 0..16 {
            if x[i] < 0 {
                continue;
            }
            count += 1;
            if i >= n {
                break;
            }
            last = i;
        }
        (y[0], y[1]) = (last as f64, count as f64);
    }

    while_and_loop |x, v, n, y| {
        let (mut value, mut steps) = (x[9] + n, 0);
        while value != 1 {
            value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
            steps += 1;
        }
        y[0] = steps as f64;
        loop {
            steps -= 7;
            if steps < 0 { break } else { y[1] += 1.0 }
        }
    }

    ranges_step_and_reverse |x, v, n, y| {
        let mut hash = 0;
        for i in (1..n).step_by(3).rev() {
            hash = hash * 3 + i;
        }
        for i in (0..=n).rev().step_by(2) {
            hash = (hash * 5 + i) % 10_007;
        }
        y[0] = hash as f64;
    }

    conditions_chain_and_give_values |x, v, n, y| {
        for i in 0..16 {
            let (sign, size) = if x[i] < 0 { (-1, -x[i]) } else if x[i] == 0 { (0, n) } else { (1, x[i]) };
            let is_odd = size & 1 == 1 && (i < n || !(sign > 0));
            y[i] = if is_odd { (sign * size) as f64 } else { 0.5 };
        }
    }

    a_side_may_jump_in_place_of_a_value |x, v, n, y| {
        for i in 0..16 {
            let value = if i < n { v[i] } else { break };
            y[i] = value as f64;
        }
    }

    variables_swap |x, v, n, y| {
        let (mut a, mut b) = (0i64, 1i64);
        for _ in 0..4 * n {
            (a, b) = (b, a + b);
        }
        y[0] = a as f64;
    }

    a_variable_keeps_its_declared_type |x, v, n, y| {
        let mut wide: f64 = 16_777_216.0;
        let mut narrow = 16_777_216f32;
        for _ in 0..n {
            wide += 1.0;
            narrow += 1.0;
        }
        (y[0], y[1]) = (wide, narrow as f64);
    }

    an_old_value_stays |x, v, n, y| {
        let mut s = x[0];
        for i in 0..n {
            let old = s;
            s += 2;
            for j in 0..i {
                if j == 3 {
                    s -= old;
                }
            }
            y[i] = (s - old) as f64;
        }
    }

    names_are_shadowed |x, v, n, y| {
        let mut s = 1;
        let double = |s| s + s;
        for i in 0..n {
            s += double(x[0]);
            let s = x[i];
            y[i] = s as f64;
        }
        let low = s;
        let mut low = Halves { low }.low;
        low += 1;
        y[15] = Halves { low }.low as f64;
    }

    other_iterators_run_at_compile_time |x, v, n, y| {
        let (weights, mut total) = (vec![3, 5, 7, 11], 0);
        for (at, weight) in weights.iter().enumerate() {
            if at % 2 == 1 && *weight > 6 {
                break;
            }
            total += x[at] * weights[at] + n;
        }
        let mut parts = Vec::new();
        parts.push(total);
        parts[0] += 1;
        y[0] = parts[0] as f64;
    }

    narrow_integers_lose_their_upper_bits |x, v, n, y| {
        let (byte, mut hash) = (x[6] as u8, 2_166_136_261u32);
        y[0] = ((byte << 4) as u32) as f64;
        y[1] = (((byte as i8) << 2 >> 1) as i32) as f64;
        y[2] = byte.wrapping_add(200).wrapping_mul(3) as f64;
        for i in 0..n {
            hash = (hash ^ x[i] as u32).wrapping_mul(16_777_619);
        }
        y[3] = hash as f64;
    }

    casts_saturate_and_wrap |x, v, n, y| {
        y[0] = (x[6] as u8) as f64;
        y[1] = (v[1] as i32) as f64;
        y[2] = (x[1] as u32) as f64;
        y[3] = ((x[0] > n) as i32) as f64;
        y[4] = x[x[0] as usize] as f64;
        y[5] = ((v[0] * 1e3) as u8) as f64;
        y[6] = ((v[1] * 1e30) as i32) as f64;
        y[7] = (v[1] as u32) as f64;
        y[8] = ((v[3] / v[3]) as i16) as f64;
    }
}

#[test]
fn a_value_that_is_smuggled_out_of_its_block_is_refused() {
    let built = Compiler::new().target("gfx942").unwrap().build("f", |f| {
        let y = f.output("y", DType::I32, 1);
        f.kernel(1, 64, |_| {
            let sum = Cell::new(f.constant(0));
            f.serial(5, |_| sum.set(sum.get() + 1));
            y.store(0, sum.get());
        });
    });
    let error = built.unwrap_err();
    assert!(
        error.message().contains("after the end of the block")
            && error.help().unwrap().contains("`f.variable`"),
        "{error}"
    );
}
