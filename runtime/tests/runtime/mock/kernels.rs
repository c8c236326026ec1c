//! The mock GPU's kernels, chosen by the start of their symbols. Each works on `float32`.

use super::State;

/// Elements that one workgroup covers.
const TILE: usize = 1024;

pub(super) fn run(state: &mut State, symbol: &str, workgroups: u32, arguments: &[u8]) -> Result<(), String> {
    let word = |at: usize| u32::from_le_bytes(arguments[at..at + 4].try_into().unwrap());
    let pointer = |at: usize| word(at) as usize | (word(at + 4) as usize) << 32;
    let mut load = |address: usize, count: usize| -> Result<Vec<f32>, String> {
        Ok(state
            .bytes(address, count * 4)?
            .as_chunks()
            .0
            .iter()
            .map(|bytes| f32::from_le_bytes(*bytes))
            .collect())
    };
    let covered = |count: u32| (count as usize).min(workgroups as usize * TILE);
    let (to, values): (usize, Vec<f32>) = match symbol.split('_').next().unwrap() {
        // (x, y, n, a, b): y = a * x + b
        "affine" => {
            let (a, b) = (f32::from_bits(word(20)), f32::from_bits(word(24)));
            (pointer(8), load(pointer(0), covered(word(16)))?.iter().map(|x| a * x + b).collect())
        }
        // (x, w, y, n): y = x + w
        "add" => {
            let (x, w) = (load(pointer(0), covered(word(24)))?, load(pointer(8), covered(word(24)))?);
            (pointer(16), x.iter().zip(w).map(|(x, w)| x + w).collect())
        }
        // (x, y): y = 2 * x, with an element for each workgroup
        "double" => (pointer(8), load(pointer(0), workgroups as usize)?.iter().map(|x| 2.0 * x).collect()),
        // (x, y, stride): y = x, with a row of 24 for each workgroup
        "rows" => {
            let rows = (0..workgroups as usize).map(|row| load(pointer(0) + row * word(16) as usize * 4, 24));
            (pointer(8), rows.collect::<Result<Vec<_>, _>>()?.concat())
        }
        "stray" => return load(8, 1).map(drop),
        _ => return Ok(()),
    };
    let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    state.bytes(to, bytes.len())?.copy_from_slice(&bytes);
    Ok(())
}
