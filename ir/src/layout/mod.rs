//! One layout type for registers and memory.

mod compose;
mod explicit;

use std::fmt;

pub use compose::{Move, Position};
use serde::{Deserialize, Serialize};

/// A direction in the machine along which a layout places elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// The lanes of a wave.
    Lane,
    /// The waves of a workgroup.
    Wave,
    /// The elements that one thread holds.
    Register,
    /// Elements in memory.
    Address,
}

/// One digit of a mixed-radix index: it counts to `extent`, and each step moves `stride` along `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digit {
    /// How many values it takes.
    pub extent: u32,
    /// Where it moves.
    pub axis: Axis,
    /// How far.
    pub stride: u32,
}

/// Where each element of a tile is.
///
/// ```text
///            column 0    1    2    3           row    = lane // 2
///        row 0    L0.0 L0.1 L1.0 L1.1          column = lane % 2 * 2 + register
///        row 1    L2.0 L2.1 L3.0 L3.1          (L3.1 is register 1 of lane 3)
/// ```
///
/// Each dimension's index is written in digits, and each digit moves along one axis. A layout is built from
/// its least significant digits outwards:
///
/// ```
/// use wavetile_ir::{Axis, Layout};
///
/// let layout = Layout::new(&[2, 4]).with(1, Axis::Register, 2).with(1, Axis::Lane, 2).with(0, Axis::Lane, 2);
/// assert_eq!(layout.element(3, 1), [1, 3]);
/// // Summing along the rows leaves each sum in two lanes.
/// let sums = layout.select(&[Some(0)]);
/// assert_eq!((sums.element(2, 0), sums.element(3, 0)), (vec![1], vec![1]));
/// ```
///
/// The digits may count past the shape. That padding holds no element, which is how 3×200 fits 128 threads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// The tile's extents.
    pub shape: Vec<u32>,
    /// Each dimension's digits, least significant first.
    pub dims: Vec<Vec<Digit>>,
    /// Digits that belong to no dimension: every element is repeated along them.
    pub replicas: Vec<Digit>,
    /// Added to every address.
    pub offset: u32,
    /// For each `(from, to)`, bit `from` of an address is XORed into its bit `to`. No bit is in both roles.
    pub swizzle: Vec<(u32, u32)>,
}

impl Layout {
    /// A layout of this shape with no digits yet.
    pub fn new(shape: &[u32]) -> Layout {
        let dims = vec![Vec::new(); shape.len()];
        Layout { shape: shape.to_vec(), dims, replicas: Vec::new(), offset: 0, swizzle: Vec::new() }
    }

    /// The whole tile along one axis, with the last dimension fastest.
    pub fn row_major(shape: &[u32], axis: Axis) -> Layout {
        (0..shape.len()).rev().fold(Layout::new(shape), |layout, dim| layout.with(dim, axis, shape[dim]))
    }

    /// Adds a digit above those that `dim` has, and beyond those that `axis` has.
    pub fn with(self, dim: usize, axis: Axis, extent: u32) -> Layout {
        let weight = self.padded(dim);
        self.insert(dim, weight, axis, extent)
    }

    /// Adds a digit beyond those that `axis` has, at the place in `dim` that counts `weight`s. A digit that
    /// straddles that place is split.
    pub fn insert(mut self, dim: usize, weight: u32, axis: Axis, extent: u32) -> Layout {
        if extent > 1 {
            let digit = Digit { extent, axis, stride: self.span(axis) };
            let digits = &mut self.dims[dim];
            let (mut place, mut left) = (0, weight);
            while left > 1 {
                let whole = digits[place];
                if whole.extent > left {
                    digits[place].extent = left;
                    digits.insert(
                        place + 1,
                        Digit { extent: whole.extent / left, stride: whole.stride * left, ..whole },
                    );
                }
                left /= digits[place].extent;
                place += 1;
            }
            digits.insert(place, digit);
        }
        self
    }

    /// Repeats every element `extent` times, beyond the digits that `axis` has.
    pub fn replicate(mut self, axis: Axis, extent: u32) -> Layout {
        if extent > 1 {
            self.replicas.push(Digit { extent, axis, stride: self.span(axis) });
        }
        self
    }

    /// The same digits over another shape of equal rank.
    pub fn reshape(mut self, shape: &[u32]) -> Layout {
        self.shape = shape.to_vec();
        self
    }

    /// The layout whose dimensions are these of `self`, with `None` for a new one of extent 1. Threads that
    /// differed only in a dropped dimension become replicas, and its registers go.
    pub fn select(&self, dims: &[Option<usize>]) -> Layout {
        let mut result = Layout {
            shape: dims.iter().map(|dim| dim.map_or(1, |dim| self.shape[dim])).collect(),
            dims: dims.iter().map(|dim| dim.map_or(Vec::new(), |dim| self.dims[dim].clone())).collect(),
            ..self.clone()
        };
        let dropped =
            (0..self.dims.len()).filter(|dim| !dims.contains(&Some(*dim))).flat_map(|dim| &self.dims[dim]);
        result.replicas.extend(dropped.filter(|digit| matches!(digit.axis, Axis::Lane | Axis::Wave)));
        result.number_registers();
        result
    }

    /// How far the digits of `dim` count, which is its extent plus padding.
    pub fn padded(&self, dim: usize) -> u32 {
        self.dims[dim].iter().map(|digit| digit.extent).product()
    }

    /// Over how many places along `axis` the indices of `dim` are spread.
    pub fn extent(&self, dim: usize, axis: Axis) -> u32 {
        self.dims[dim].iter().filter(|digit| digit.axis == axis).map(|digit| digit.extent).product()
    }

    /// How many places along `axis` the layout covers.
    pub fn span(&self, axis: Axis) -> u32 {
        let digits = self.dims.iter().flatten().chain(&self.replicas).filter(|digit| digit.axis == axis);
        digits.map(|digit| digit.extent * digit.stride).max().unwrap_or(1)
    }

    /// The digits of `dim`, each with the weight that it has in the index.
    pub fn weighted(&self, dim: usize) -> impl Iterator<Item = (Digit, u32)> {
        self.dims[dim]
            .iter()
            .scan(1, |weight, &digit| Some((digit, std::mem::replace(weight, *weight * digit.extent))))
    }

    /// How far apart in the thread index the steps of a lane or wave digit are.
    pub fn thread_stride(&self, digit: Digit) -> Option<u32> {
        match digit.axis {
            Axis::Lane => Some(digit.stride),
            Axis::Wave => Some(digit.stride * self.span(Axis::Lane)),
            Axis::Register | Axis::Address => None,
        }
    }

    /// The element in a thread's register; an index past the shape means padding. It is always the sum of
    /// `element(thread, 0)` and `element(0, register)`.
    pub fn element(&self, thread: u32, register: u32) -> Vec<u32> {
        let value = |digit: Digit| match self.thread_stride(digit) {
            Some(stride) => thread / stride % digit.extent,
            None => register / digit.stride % digit.extent,
        };
        (0..self.dims.len())
            .map(|dim| self.weighted(dim).map(|(digit, weight)| value(digit) * weight).sum())
            .collect()
    }

    /// The place of an element along one axis, in its first replica, before the offset and swizzle.
    pub fn place(&self, element: &[u32], axis: Axis) -> u32 {
        let along = |(dim, &index): (usize, &u32)| -> u32 {
            let digits = self.weighted(dim).filter(|(digit, _)| digit.axis == axis);
            digits.map(|(digit, weight)| index / weight % digit.extent * digit.stride).sum()
        };
        element.iter().enumerate().map(along).sum()
    }

    /// The register in which thread 0 holds an element, if it does.
    pub fn register(&self, element: &[u32]) -> Option<u32> {
        let register = self.place(element, Axis::Register);
        (self.element(0, register) == element).then_some(register)
    }

    /// An address after the offset and the swizzle.
    pub fn swizzled(&self, address: u32) -> u32 {
        let address = address + self.offset;
        self.swizzle.iter().fold(address, |result, &(from, to)| result ^ (address >> from & 1) << to)
    }
}

impl fmt::Display for Digit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = match self.axis {
            Axis::Lane => "lane",
            Axis::Wave => "wave",
            Axis::Register => "reg",
            Axis::Address => "addr",
        };
        write!(f, "{}:{}@{axis}", self.extent, self.stride)
    }
}

/// Each dimension's digits as `extent:stride@axis`, most significant first.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |digits: &[Digit]| digits.iter().rev().map(Digit::to_string).collect::<Vec<_>>().join(" ");
        write!(f, "[{}]", self.dims.iter().map(|digits| list(digits)).collect::<Vec<_>>().join(", "))?;
        if !self.replicas.is_empty() {
            write!(f, " replicas({})", list(&self.replicas))?;
        }
        if self.offset != 0 {
            write!(f, " offset({})", self.offset)?;
        }
        if !self.swizzle.is_empty() {
            let bits: Vec<_> = self.swizzle.iter().map(|(from, to)| format!("{from}>{to}")).collect();
            write!(f, " xor({})", bits.join(" "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    /// A fragment of rank 3, built one digit at a time; dimension 3 stands for a replica.
    fn fragments() -> impl Strategy<Value = Layout> {
        let axis = prop::sample::select(&[Axis::Lane, Axis::Wave, Axis::Register][..]);
        prop::collection::vec((0..4usize, axis, 1..5u32), 0..6).prop_map(|digits| {
            let layout = digits.into_iter().fold(Layout::new(&[1; 3]), |layout, digit| match digit {
                (3, Axis::Register, _) => layout,
                (3, axis, extent) => layout.replicate(axis, extent),
                (dim, axis, extent) => layout.with(dim, axis, extent),
            });
            let shape = [0, 1, 2].map(|dim| layout.padded(dim));
            layout.reshape(&shape)
        })
    }

    /// Each thread and register.
    fn slots(layout: &Layout) -> impl Iterator<Item = (u32, u32)> {
        let threads = layout.span(Axis::Lane) * layout.span(Axis::Wave);
        (0..threads)
            .flat_map(|thread| (0..layout.span(Axis::Register)).map(move |register| (thread, register)))
    }

    proptest! {
        #[test]
        fn each_element_is_held_once_for_each_replica(layout in fragments()) {
            let mut holders = BTreeMap::new();
            for (thread, register) in slots(&layout) {
                *holders.entry(layout.element(thread, register)).or_insert(0) += 1;
            }
            let replicas: u32 = layout.replicas.iter().map(|digit| digit.extent).product();
            prop_assert_eq!(holders.len() as u32, layout.shape.iter().product::<u32>());
            prop_assert!(holders.values().all(|&count| count == replicas));
        }

        #[test]
        fn place_undoes_element_which_is_a_sum(layout in fragments()) {
            for (thread, register) in slots(&layout) {
                let element = layout.element(thread, register);
                let [lane, wave] = [Axis::Lane, Axis::Wave].map(|axis| layout.place(&element, axis));
                prop_assert_eq!(layout.place(&element, Axis::Register), register);
                prop_assert_eq!(&layout.element(wave * layout.span(Axis::Lane) + lane, register), &element);
                let parts = layout.element(thread, 0).into_iter().zip(layout.element(0, register));
                prop_assert_eq!(parts.map(|(a, b)| a + b).collect::<Vec<_>>(), element);
            }
        }

        #[test]
        fn a_selection_leaves_each_thread_its_own_rows(layout in fragments(), a in 0..3usize, skip in 1..3usize) {
            let b = (a + skip) % 3;
            let selected = layout.select(&[Some(a), None, Some(b)]);
            let projected = slots(&layout).map(|(thread, register)| {
                let element = layout.element(thread, register);
                (thread, vec![element[a], 0, element[b]])
            });
            let held: Vec<_> = slots(&selected).map(|(thread, register)| (thread, selected.element(thread, register))).collect();
            let projected: BTreeSet<_> = projected.collect();
            prop_assert_eq!(held.len(), projected.len());
            prop_assert_eq!(held.into_iter().collect::<BTreeSet<_>>(), projected);
        }

        #[test]
        fn a_reshape_keeps_each_element_in_its_threads_and_can_be_undone(layout in fragments(), columns in 2..7u32) {
            let [a, b, c] = layout.shape[..] else { unreachable!() };
            let part = |from, unit, extent, to| Move { from: Position { dim: from, unit }, extent, to: Some(to) };
            let at = |dim, unit| Position { dim, unit };
            // `[a, b, c]` becomes `[a * b, c / columns, columns]`.
            let moves = [part(0, 1, a, at(0, b)), part(1, 1, b, at(0, 1)), part(2, 1, columns, at(2, 1)), part(2, columns, c / columns, at(1, 1))];
            let moves: Vec<_> = moves.into_iter().filter(|part| part.extent > 1).collect();
            if c.is_multiple_of(columns) && let Some(reshaped) = layout.compose(&moves, &[a * b, c / columns, columns]) {
                let held = |layout: &Layout, index: &dyn Fn(Vec<u32>) -> Vec<u32>| -> BTreeSet<_> {
                    slots(layout).map(|(thread, register)| (thread, index(layout.element(thread, register)))).collect()
                };
                let expected = held(&layout, &|e| vec![e[0] * b + e[1], e[2] / columns, e[2] % columns]);
                prop_assert_eq!(held(&reshaped, &|e| e), expected);
                let inverse: Vec<_> = moves.iter().filter_map(|part| part.inverse()).collect();
                prop_assert_eq!(held(&reshaped.compose(&inverse, &layout.shape).unwrap(), &|e| e), held(&layout, &|e| e));
            }
        }

        #[test]
        fn the_text_of_a_layout_reads_back(layout in fragments(), swizzle in prop::collection::vec((4..8u32, 0..4u32), 0..3)) {
            let layout = Layout { swizzle, ..layout };
            prop_assert_eq!(Layout::parse(&layout.to_string(), &layout.shape), Ok(layout));
        }

        #[test]
        fn threads_hold_the_same_elements_in_waves_of_any_size(layout in fragments(), lanes in 0..4u32) {
            let mut flat = layout.clone();
            for digit in flat.dims.iter_mut().flatten().chain(&mut flat.replicas) {
                if let Some(stride) = layout.thread_stride(*digit) {
                    *digit = Digit { axis: Axis::Lane, stride, ..*digit };
                }
            }
            let flat = flat.clone().over_threads(flat.span(Axis::Lane) << lanes).unwrap();
            let (cut, mut exprs) = (flat.in_waves(1 << lanes), crate::Exprs::default());
            for (thread, register) in slots(&flat).step_by(7) {
                let expected = layout.element(thread, register);
                prop_assert!(cut.iter().all(|cut| cut.element(thread, register) == expected && cut.span(Axis::Lane) == 1 << lanes));
                let [thread, register] = [thread, register].map(|number| exprs.i32(number));
                let found = flat.element_exprs(&mut exprs, thread, register);
                prop_assert!(found.iter().map(|&index| exprs.as_int(index).unwrap() as u32).eq(expected));
            }
        }

        #[test]
        fn an_accepted_shared_layout_gives_each_element_its_own_address(
            digits in prop::collection::vec((0..2usize, 2..5u32, prop::sample::select(&[1, 2, 4, 6, 8, 16, 32, 64][..])), 1..4),
            swizzle in prop::collection::vec((2..7u32, 1..4u32), 0..2),
        ) {
            let mut layout = Layout { swizzle, ..Layout::new(&[1, 1]) };
            for (dim, extent, stride) in digits {
                layout.dims[dim].push(Digit { extent, axis: Axis::Address, stride });
                layout.shape[dim] *= extent;
            }
            if layout.check_shared(crate::DType::F64).is_ok() {
                let (mut exprs, mut seen) = (crate::Exprs::default(), BTreeSet::new());
                for element in (0..layout.shape[0]).flat_map(|row| (0..layout.shape[1]).map(move |column| [row, column])) {
                    let (address, indices) = (layout.swizzled(layout.place(&element, Axis::Address)), element.map(|n| exprs.i32(n)));
                    prop_assert!(seen.insert(address) && address < layout.span(Axis::Address));
                    prop_assert_eq!(layout.address_expr(&mut exprs, &indices), exprs.i32(address));
                }
            }
        }

        #[test]
        fn a_swizzle_permutes_addresses(swizzle in prop::collection::vec((4..8u32, 0..4u32), 0..4)) {
            let layout = Layout { swizzle, ..Layout::row_major(&[16, 16], Axis::Address) };
            let addresses = (0..256).map(|n| layout.swizzled(layout.place(&[n / 16, n % 16], Axis::Address)));
            prop_assert_eq!(addresses.collect::<BTreeSet<_>>(), (0..256).collect::<BTreeSet<_>>());
        }
    }

    #[test]
    fn an_inserted_digit_splits_the_one_that_it_lands_in() {
        let layout = Layout::new(&[24]).with(0, Axis::Lane, 8).insert(0, 2, Axis::Register, 3);
        assert_eq!(layout.to_string(), "[4:2@lane 3:1@reg 2:1@lane]");
        assert_eq!(layout.element(5, 2), [2 * 6 + 2 * 2 + 1]);
    }
}
