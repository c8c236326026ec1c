//! The matrix instructions against the register layouts of AMD's matrix instruction calculator.

use std::collections::HashMap;
use std::path::Path;

use wavetile_emulator::{Argument, CodeObject, Launch};

use crate::assembly::{assemble, noise};

fn table(path: &Path) -> Vec<HashMap<String, String>> {
    let text = std::fs::read_to_string(path).unwrap();
    let mut rows = text.lines().map(|line| line.split(',').map(String::from).collect::<Vec<_>>());
    let names = rows.next().unwrap();
    rows.map(|row| names.iter().cloned().zip(row).collect()).collect()
}

/// The bits of a small integer in a type; all have room for magnitudes up to 4.
fn encode(value: i32, dtype: &str) -> u32 {
    let eight_bit = |mantissa_bits: u32, bias: u32| {
        let half = u32::from(half::f16::from_f32(value as f32).to_bits());
        let magnitude = ((half & 0x7fff) >> (10 - mantissa_bits)) + (bias << mantissa_bits);
        if value == 0 { 0 } else { half >> 8 & 0x80 | (magnitude - (15 << mantissa_bits)) }
    };
    match dtype {
        "f32" | "xf32" => (value as f32).to_bits(),
        "f16" => half::f16::from_f32(value as f32).to_bits().into(),
        "bf16" => half::bf16::from_f32(value as f32).to_bits().into(),
        "i32" => value as u32,
        "i8" | "iu8" => (value as u8).into(),
        "e4m3" => eight_bit(3, 7),
        "e4m3fnuz" => eight_bit(3, 8),
        "e5m2" => eight_bit(2, 15),
        "e5m2fnuz" => eight_bit(2, 16),
        _ => panic!("unknown type {dtype}"),
    }
}

#[test]
#[ignore = "needs WAVETILE_DATA and llvm-mc-22"]
fn every_instruction_has_amds_layouts_and_cycles() {
    let folder =
        Path::new(&std::env::var_os("WAVETILE_DATA").expect("WAVETILE_DATA is set")).join("matrix_layouts");
    let index = table(&folder.join("index.csv"));
    assert_eq!(index.len(), 42);
    let mut random = noise(1);
    for row in index {
        let number = |name: &str| row[name].parse::<usize>().unwrap();
        let mut matrix = |rows, columns| -> Vec<Vec<i32>> {
            (0..number(rows))
                .map(|_| (0..number(columns)).map(|_| random() as i32 % 9 - 4).collect())
                .collect()
        };
        let (a, b, c) = (matrix("m", "k"), matrix("k", "n"), matrix("m", "n"));
        let product = |i: usize, j: usize| c[i][j] + a[i].iter().zip(&b).map(|(a, b)| a * b[j]).sum::<i32>();
        let d: Vec<Vec<_>> =
            (0..number("m")).map(|i| (0..number("n")).map(|j| product(i, j)).collect()).collect();

        // The buffer holds 64 registers for each lane: A, B, C and D have 16 each.
        let place = |words: &mut [u32], operand: &str, first: usize, values: &[Vec<i32>]| {
            for element in table(&folder.join(&row[&format!("{operand}_file")])) {
                let [i, j, lane, register, bit] =
                    ["row", "col", "lane", "reg", "bit"].map(|name| element[name].parse::<usize>().unwrap());
                words[lane * 64 + first + register] |=
                    encode(values[i][j], &row[&format!("{operand}_type")]) << bit;
            }
        };
        let mut words = vec![0; 64 * number("wave")];
        [("a", 0, &a), ("b", 16, &b), ("d", 32, &c)]
            .iter()
            .for_each(|(operand, first, values)| place(&mut words, operand, *first, values));
        let mut bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        place(&mut words, "d", 48, &d);

        let registers =
            |first: usize, count: &str| format!("v[{}:{}]", 16 + first, 15 + first + number(count));
        let operands = [
            registers(48, "d_regs"),
            registers(0, "a_regs"),
            registers(16, "b_regs"),
            registers(32, "d_regs"),
        ];
        let signs = if row["a_type"] == "iu8" { " neg_lo:[1,1,0]" } else { "" };
        let load: String = (0..64)
            .map(|r| format!("global_load_dword v{}, v1, s[4:5] offset:{}\n", 16 + r, 4 * r))
            .collect();
        let store: String = (48..64)
            .map(|r| format!("global_store_dword v1, v{}, s[4:5] offset:{}\n", 16 + r, 4 * r))
            .collect();
        let instruction = format!("{} {}{signs}", row["instruction"], operands.join(", "));
        let body = format!("v_lshlrev_b32 v1, 8, v0\n{load}s_waitcnt vmcnt(0)\n{instruction}\n{store}");
        let code = CodeObject::parse(&assemble(&row["gfx"], &body)).unwrap();
        let launch = Launch::new([1; 3], [number("wave") as u32, 1, 1]);
        let profile = code.profile("test", &launch, &mut [Argument::Buffer(&mut bytes)]).unwrap();
        assert!(
            bytes == words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
            "{instruction}"
        );
        assert_eq!(profile.total.matrix_cycles, number("cycles") as u64, "{instruction} on {}", row["gfx"]);
    }
}
