//! The state in which the hardware starts a workgroup, as the kernel's descriptor asks for it.

use super::{Ledger, Status, Workgroup};
use crate::architecture::Generation;
use crate::grid::Grid;
use crate::sanitizer::shadow::POISON;
use crate::sanitizer::waits::Waits;
use crate::wave::{EXEC, FIRST_AGPR, SCC, TTMP, Wave};

/// What a register holds until it is written: a NaN, and no valid index.
const GARBAGE: u32 = 0xffff_dead;

impl Workgroup<'_> {
    pub(super) fn start(&mut self, number: u64) {
        let grid = self.grid;
        (self.number, self.shadow, self.has_turn) = (number, None, false);
        let ledger =
            Ledger { status: Status::Running, current: grid.entry, waits: Waits::default(), signalled: None };
        self.ledgers.clear();
        self.ledgers.resize(grid.waves(), ledger);
        self.state.lds.fill(POISON);
        if let Some(races) = &mut self.races {
            races.reset();
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.start(number, grid.waves());
        }
        for (index, wave) in self.state.waves.iter_mut().enumerate() {
            (wave.next, wave.mode) = (grid.entry, grid.kernel.mode);
            wave.scratch.fill(POISON);
            set_scalars(wave, index as u32, grid, grid.position(number));
            set_vectors(wave, index, grid);
        }
    }
}

fn set_scalars(wave: &mut Wave, index: u32, grid: &Grid, [x, y, z]: [u32; 3]) {
    wave.sgprs.fill(GARBAGE);
    wave.sgprs[SCC] = 0;
    wave.sgprs[..grid.user_sgprs.len()].copy_from_slice(&grid.user_sgprs);
    let generation = grid.code.architecture.generation;
    if generation == Generation::Rdna4 {
        wave.sgprs[TTMP + 7..][..3].copy_from_slice(&[y | z << 16, index << 25, x]);
    }
    let description = u32::from(index == 0) << 31 | index << 20 | grid.waves() as u32;
    let values =
        [x, y, z, description].into_iter().zip(grid.kernel.system_values).filter(|(_, wanted)| *wanted);
    // On gfx90a the wave's offset into scratch memory follows; each wave has its own here, so that is zero.
    let values = values.map(|(value, _)| value).chain((generation == Generation::Cdna2).then_some(0));
    wave.sgprs[grid.kernel.user_sgprs..]
        .iter_mut()
        .zip(values)
        .for_each(|(register, value)| *register = value);
}

fn set_vectors(wave: &mut Wave, index: usize, grid: &Grid) {
    let [vgprs, agprs] = grid.kernel.registers;
    wave.vgprs[..vgprs].fill([GARBAGE; 64]);
    wave.vgprs[FIRST_AGPR..][..agprs].fill([GARBAGE; 64]);
    let [width, height, depth] = grid.launch.block;
    let threads = ((index * wave.size) as u32..width * height * depth).take(wave.size);
    wave.set_pair(EXEC, u64::MAX >> (64 - threads.len()));
    // Ten bits for each of x, y and z.
    let wanted = (1u64 << (10 * (grid.kernel.last_id + 1))) - 1;
    for (word, thread) in wave.vgprs[0].iter_mut().zip(threads) {
        *word = ((thread % width) | (thread / width % height) << 10 | (thread / (width * height)) << 20)
            & wanted as u32;
    }
}
