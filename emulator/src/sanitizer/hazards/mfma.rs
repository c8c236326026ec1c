//! The wait states after an MFMA, which writes its result some time after it issues and has no interlock.

use super::usage::{Unit, Usage, VECTORS, overlap};
use super::{Need, most};
use crate::architecture::Generation::{self, *};
use crate::error::FaultKind::{Erratum, Hazard};
use crate::isa::Operation;

/// The most wait states that any rule here asks for.
pub(super) const LONGEST: u32 = 20;

/// Where an MFMA runs.
#[derive(Clone, Copy, PartialEq)]
enum Pipe {
    /// The matrix unit, which AMD calls XDL.
    Matrix,
    /// From CDNA 3 on, `float32` products run on the vector unit.
    Single,
    Double,
}

fn pipe(generation: Generation, mfma: &Usage) -> Pipe {
    match mfma.name {
        name if name.ends_with("f64") => Pipe::Double,
        name if name.ends_with("_f32") && generation > Cdna2 => Pipe::Single,
        _ => Pipe::Matrix,
    }
}

/// The wait states before each use of an MFMA's registers.
struct Delays {
    /// An MFMA reads part of the result as its addend.
    addend: u32,
    /// An MFMA reads it as a factor, or a vector instruction reads it.
    read: u32,
    stored: u32,
    overwritten: u32,
    /// Something writes the MFMA's own addend.
    addend_overwritten: u32,
}

/// `next` is the pipe of the second instruction, if that is an MFMA.
fn delays(generation: Generation, own: Pipe, passes: u32, next: Option<Pipe>) -> Delays {
    let alike = |addend, read, addend_overwritten| Delays {
        addend,
        read,
        stored: read,
        overwritten: read,
        addend_overwritten,
    };
    let unless_matrix = |slots| if next == Some(Pipe::Matrix) { 0 } else { slots };
    match (own, generation) {
        (Pipe::Double, _) if passes == 4 => Delays { stored: 9, ..alike(unless_matrix(4), 6, 0) },
        (Pipe::Double, Cdna4) => Delays { stored: 18, overwritten: 11, ..alike(unless_matrix(17), 19, 0) },
        (Pipe::Double, _) => Delays { stored: 18, ..alike(unless_matrix(9), 11, 0) },
        (Pipe::Single, _) => alike(unless_matrix(passes), passes + 2, 0),
        (Pipe::Matrix, Cdna2) => {
            alike(passes + u32::from(next == Some(Pipe::Double)), passes + 3, passes - 1)
        }
        (Pipe::Matrix, Cdna3) => alike(passes + 1, passes + 3, passes - 1),
        (Pipe::Matrix, _) => {
            let (is_long, is_chain) = (passes > 2, next == Some(Pipe::Matrix));
            alike(passes + 1 + u32::from(is_long || is_chain), passes + 3 + u32::from(is_long), passes - 1)
        }
    }
}

/// A sparse MFMA adds to its destination, which comes last among what it reads.
fn addend_index(mfma: &Usage) -> usize {
    if mfma.name.starts_with("v_smfmac") { 3 } else { 2 }
}

pub(super) fn needs(generation: Generation, first: &Usage, second: &Usage) -> [Option<Need>; 2] {
    let (Operation::Matrix(matrix), false) = (&first.instruction.operation, second.unit == Unit::Scalar)
    else {
        return [None, None];
    };
    let (own, passes) = (pipe(generation, first), matrix.cycles() as u32 / 4);
    let next = (second.unit == Unit::Matrix).then(|| pipe(generation, second));
    let delays = delays(generation, own, passes, next);
    if next.is_none() {
        let read = if second.unit == Unit::Vector { delays.read } else { delays.stored };
        let is_fma = matches!(second.name, "v_fma_f64" | "v_fmac_f64");
        let rules = [
            (first.feeds(second, &VECTORS), read, "a read of an MFMA's result"),
            (first.collides(second), delays.overwritten, "a write to an MFMA's result"),
            (
                second.writes_to(&first.source(addend_index(first))),
                delays.addend_overwritten,
                "a write to an MFMA's addend",
            ),
            (own == Pipe::Double && is_fma, 2, "a float64 FMA after a float64 MFMA"),
        ];
        return [most(Hazard, &rules), None];
    }
    let (result, addend) = (&first.writes[0], second.source(addend_index(second)));
    let mut factors = second.reads.iter().enumerate().filter(|&(index, _)| index != addend_index(second));
    // The sums of a chain of one instruction are forwarded, unless it is the shortest of its pipe.
    let chained = match own {
        Pipe::Double if passes == 4 && first.name == second.name => 4,
        _ if passes == 2 && generation > Cdna2 => 2,
        _ => 0,
    };
    let is_chain = addend == *result;
    let rules = [
        (
            factors.any(|(_, factor)| overlap(factor, result)),
            delays.read,
            "an MFMA's read of another's result as a factor",
        ),
        (
            !is_chain && overlap(&addend, result),
            delays.addend,
            "an MFMA's read of part of another's result as its addend",
        ),
        (is_chain, chained, "a chain of the shortest MFMAs"),
    ];
    let changes = is_chain && first.name.replace("scale_", "") != second.name.replace("scale_", "");
    [
        most(Hazard, &rules),
        most(Erratum, &[(changes, delays.addend, "another kind of MFMA on the same accumulator")]),
    ]
}
