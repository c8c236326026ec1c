//! The tiles that the tuner chooses among for each function of the library. They follow the library's own spaces.

use wavetile::Source;
use wavetile::builder::{Builder, Call};

/// The value of an argument that is left to the library.
const OPEN: u32 = 0;

#[derive(Clone, Copy)]
pub enum Space {
    Pointwise,
    Norm,
    Attention,
    Convolution,
    WeightGradient,
    Matmul,
}

/// What a stage asks of a product's tiles.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The rows and columns that every tile must have.
    pub tile: Option<[u32; 2]>,
    pub may_split: bool,
}

/// The library's own choice, and then every combination of these values.
fn combinations<const N: usize>(choices: [&[u32]; N]) -> Vec<[u32; N]> {
    let mut rows = vec![[OPEN; N]];
    for (column, values) in choices.into_iter().enumerate() {
        let with = |mut row: [u32; N], value| {
            row[column] = value;
            row
        };
        rows = rows.iter().flat_map(|&row| values.iter().map(move |&value| with(row, value))).collect();
    }
    rows.insert(0, [OPEN; N]);
    rows
}

impl Space {
    const POINTWISE: [&str; 2] = ["threads", "each"];
    const NORM: [&str; 2] = ["threads", "rows"];
    const ATTENTION: [&str; 3] = ["block_m", "block_n", "waves"];
    const PRODUCT: [&str; 5] = ["block_m", "block_n", "block_k", "waves", "split_k"];

    /// Gives a function this space's configurations.
    pub fn tune(self, source: Source, limits: Limits) -> Source {
        let tiles = || combinations([&[64, 128, 256], &[64, 128, 256], &[32, 64], &[4, 8], &[OPEN]]);
        let mut rows = match self {
            Space::Pointwise => {
                let mut rows = combinations([&[128, 256, 512], &[8, 16, 32]]);
                // `for_each` has no choice of its own.
                rows[0] = [256, 8];
                return source.tune(Space::POINTWISE, rows);
            }
            Space::Norm => {
                return source.tune(Space::NORM, combinations([&[64, 128, 256, 512, 1024], &[1, 2, 4, 8]]));
            }
            Space::Attention => {
                return source
                    .tune(Space::ATTENTION, combinations([&[64, 128, 256], &[32, 64, 128], &[4, 8]]));
            }
            Space::Convolution => tiles(),
            Space::WeightGradient => {
                combinations([&[64, 128], &[64, 128], &[OPEN], &[OPEN], &[1, 4, 16, 32]])
            }
            Space::Matmul => {
                let splits = combinations([&[32, 64, 128], &[OPEN], &[OPEN], &[OPEN], &[2, 4, 8]]);
                // With `split_k=1` there is always a choice that needs no scratch memory.
                [&tiles(), &splits[1..], &[[OPEN, OPEN, OPEN, OPEN, 1]]].concat()
            }
        };
        for [block_m, block_n, .., split_k] in &mut rows {
            [*block_m, *block_n] = limits.tile.unwrap_or([*block_m, *block_n]);
            if !limits.may_split && !matches!(self, Space::Convolution) {
                *split_k = 1;
            }
        }
        source.tune(Space::PRODUCT, rows)
    }

    /// Adds the configuration that is being built to a call's arguments.
    pub fn pass<'b, 'c>(self, f: &Builder, call: Call<'b, 'c>) -> Call<'b, 'c> {
        let names: &[&str] = match self {
            Space::Pointwise => &Space::POINTWISE,
            Space::Norm => &Space::NORM,
            Space::Attention => &Space::ATTENTION,
            Space::Convolution | Space::WeightGradient | Space::Matmul => &Space::PRODUCT,
        };
        names.iter().fold(call, |call, &name| match (name, f.parameter::<u32>(name)) {
            (_, OPEN) => call,
            ("waves", waves) => call.named("threads", waves * f.target().wave_size()),
            (_, value) => call.named(name, value),
        })
    }
}
