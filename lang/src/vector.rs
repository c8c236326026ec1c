//! Vector types, such as `bfloat16x2`. A vector is its lanes, and an array of vectors has one more dimension, which is hidden.
//! The back ends join neighbouring accesses and pair arithmetic themselves.

use wavetile_ir::builder::{self, Array, Formula, Index, Result};
use wavetile_ir::{Binary, DType};

use crate::evaluator::Evaluator;
use crate::value::{Value, dtype_named};

/// The element type and the number of lanes that a name means.
pub fn vector_named(name: &str) -> Option<(DType, u32)> {
    let (element, lanes) = name.rsplit_once('x')?;
    let lanes = ["2", "4", "8", "16", "32", "64"].contains(&lanes).then(|| lanes.parse().ok())??;
    Some((dtype_named(element)?, lanes))
}

fn unsigned(bits: u32) -> DType {
    let all = [DType::U4, DType::U8, DType::U16, DType::U32];
    all.into_iter().find(|dtype| dtype.bits() == bits).unwrap_or(DType::U64)
}

impl<'a> Evaluator<'a> {
    /// An element type with its lanes, of which a scalar has one.
    pub fn lanes_of(&self, dtype: Value<'a>) -> Result<(DType, u32)> {
        self.str(dtype)
            .ok()
            .and_then(vector_named)
            .map_or_else(|| self.dtype(dtype).map(|dtype| (dtype, 1)), Ok)
    }

    pub fn vector(&self, lanes: &[builder::Value]) -> Value<'a> {
        if let [only] = *lanes { only.into() } else { Value::Vector(self.keep(lanes)) }
    }

    /// A vector's lanes, or a number as one lane.
    pub fn lanes(&mut self, value: Value<'a>) -> Result<Vec<builder::Value>> {
        match self.read(value)? {
            Value::Vector(lanes) => Ok(lanes.to_vec()),
            Value::Place(array, indices)
                if self.builder.shape_of(&self.operand_at(array, indices))?.len() == 1 =>
            {
                let count = self.builder.shape_of(&self.operand_at(array, indices))?[0];
                let count = self.small::<u8>(count.into(), "a vector's length")?;
                let lane =
                    |lane: u8| self.subscript(value, Value::Int(lane.into())).and_then(|it| self.scalar(it));
                (0..count).map(lane).collect()
            }
            other => self.scalar(other).map(|number| vec![number]),
        }
    }

    fn operand_at(&self, array: Array, indices: &[Index]) -> builder::Operand {
        builder::Operand::Place(builder::Place { array, indices: indices.to_vec() })
    }

    /// Makes an array's last dimension the lanes of its elements.
    pub fn hide_lanes(&mut self, array: Array, lanes: u32) -> Value<'a> {
        self.vector_arrays.extend((lanes > 1).then_some((array, lanes)));
        array.into()
    }

    /// The array and the indices of each lane, if a value is one element of an array of vectors.
    pub fn lane_places(&self, value: Value<'a>) -> Option<(Array, Vec<Vec<builder::Value>>)> {
        let Value::Place(array, [outer @ .., Index::Range(None, None)]) = value else { return None };
        let lanes = *self.vector_arrays.get(&array)?;
        let outer = builder::Place { array, indices: outer.to_vec() }.element()?;
        Some((array, (0..lanes).map(|lane| [&outer[..], &[lane.into()]].concat()).collect()))
    }

    /// A formula in each lane. A number stands for the same in all.
    pub fn lanewise(&mut self, formula: Formula, values: &[Value<'a>]) -> Result<Value<'a>> {
        let all = values.iter().map(|&value| self.lanes(value)).collect::<Result<Vec<_>>>()?;
        let count = all.iter().map(Vec::len).max().unwrap_or(1);
        if let Some(other) = all.iter().find(|lanes| ![1, count].contains(&lanes.len())) {
            return Err(self.error(format!("these vectors have {count} lanes and {}", other.len())));
        }
        let lane = |lane: usize| {
            let operands: Vec<_> = all.iter().map(|lanes| lanes[lane % lanes.len()].into()).collect();
            self.formula(formula, &operands).and_then(|number| self.scalar(number))
        };
        (0..count).map(lane).collect::<Result<Vec<_>>>().map(|lanes| self.vector(&lanes))
    }

    /// Numbers, or one for all, as a vector of a type.
    pub fn make_vector(&mut self, (dtype, count): (DType, u32), values: &[Value<'a>]) -> Result<Value<'a>> {
        let given = values.iter().map(|&value| self.lanes(value)).collect::<Result<Vec<_>>>()?.concat();
        if ![1, count as usize].contains(&given.len()) {
            return Err(self.error(format!("this vector has {count} lanes, and is given {}", given.len())));
        }
        let lanes = given.iter().cycle().take(count as usize).map(|&lane| self.builder.cast(lane, dtype));
        lanes.collect::<Result<Vec<_>>>().map(|lanes| self.vector(&lanes))
    }

    /// The same bits as lanes of another type. The first lane has the lowest.
    pub fn repack(&mut self, lanes: &[builder::Value], dtype: DType) -> Result<Vec<builder::Value>> {
        let (from, to) = (self.builder.dtype(lanes[0]).bits(), dtype.bits());
        if !(from * lanes.len() as u32).is_multiple_of(to) {
            return Err(
                self.error(format!("{} bits are no whole number of {dtype}", from * lanes.len() as u32))
            );
        }
        let (b, wide) = (&mut self.builder, unsigned(from.max(to).max(32)));
        let words =
            lanes.iter().map(|&lane| b.reinterpret(lane, unsigned(from)).and_then(|bits| b.cast(bits, wide)));
        let words = words.collect::<Result<Vec<_>>>()?;
        let lane = |lane: u32| {
            let first = lane * to;
            let mut bits = b.binary(Binary::Shr, words[(first / from) as usize], (first % from).into())?;
            for part in 1..to / from {
                let shifted =
                    b.binary(Binary::Shl, words[(first / from + part) as usize], (part * from).into())?;
                bits = b.binary(Binary::Or, bits, shifted)?;
            }
            b.cast(bits, unsigned(to)).and_then(|bits| b.reinterpret(bits, dtype))
        };
        (0..from * lanes.len() as u32 / to).map(lane).collect()
    }
}
