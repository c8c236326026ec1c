//! One function of a script, which works on one element: its lines so far, and how its indices reach a tensor.

use std::ops::Range;

use crate::graph::Operand;
use crate::tensor::{Axis, Tensor};

pub struct Frame {
    /// Of the result whose element it works on.
    dims: Vec<u64>,
    /// The axes, outermost first, that each of its indices counts through. An index may pass its end.
    indices: Vec<Vec<usize>>,
    lines: Vec<String>,
    /// What `v0`, `v1` and so on hold, each with the longest chain of nodes in its expression.
    values: Vec<(Operand, usize)>,
}

impl Frame {
    pub fn new(dims: &[u64], indices: &[impl AsRef<[usize]>]) -> Frame {
        let moving = |axes: &[usize]| axes.iter().copied().filter(|&axis| dims[axis] > 1).collect();
        let indices = indices.iter().map(|axes| moving(axes.as_ref())).collect();
        Frame { dims: dims.to_vec(), indices, lines: Vec::new(), values: Vec::new() }
    }

    pub fn add(&mut self, line: String) {
        self.lines.push(line);
    }

    pub fn name(&mut self, operand: Operand, value: &str, chain: usize) -> String {
        let name = format!("v{}", self.values.len());
        self.add(format!("{name} = {value}"));
        self.values.push((operand, chain));
        name
    }

    pub fn known(&self, operand: Operand) -> Option<String> {
        self.values.iter().position(|value| value.0 == operand).map(|place| format!("v{place}"))
    }

    pub fn chain(&self, operand: Operand) -> usize {
        self.values.iter().find(|value| value.0 == operand).map_or(0, |value| value.1)
    }

    /// The place along a run of an index's axes. The outermost does not wrap, so past its end is past the tensor's.
    fn digit(&self, index: usize, run: Range<usize>) -> String {
        let count = |axes: &[usize]| axes.iter().map(|&axis| self.dims[axis]).product::<u64>();
        let (axes, mut text) = (&self.indices[index], format!("i{index}"));
        if run.end < axes.len() {
            text += &format!(" // {}", count(&axes[run.end..]));
        }
        if run.start > 0 {
            text += &format!(" % {}", count(&axes[run]));
        }
        text
    }

    /// The place along the axis that has this many after it, unless that axis has one element.
    pub fn place(&self, trailing: usize) -> Option<String> {
        let axis = self.dims.len().checked_sub(trailing + 1)?;
        self.indices.iter().enumerate().find_map(|(index, axes)| {
            axes.iter().position(|&other| other == axis).map(|at| self.digit(index, at..at + 1))
        })
    }

    /// A view of a tensor with as few axes as its strides allow, in the order of its memory, and the element's place
    /// along each. An axis that it broadcasts along is left out.
    pub fn access(&self, tensor: &Tensor, trailing: usize, is_written: bool) -> (Vec<Axis>, Vec<String>) {
        let own = |axis: &usize| {
            let at = (axis + tensor.dims.len() + trailing).checked_sub(self.dims.len());
            at.filter(|&at| tensor.dims.get(at) > Some(&1))
        };
        let merged = |run: &[usize]| tensor.merged(&run.iter().map(own).collect::<Option<Vec<_>>>()?);
        let mut parts: Vec<(Axis, String)> = Vec::new();
        for (index, axes) in self.indices.iter().enumerate() {
            // The tensor has no axis for this index, so a store must be dropped wherever it is not zero.
            if axes.is_empty() && is_written {
                parts.push(((1, u64::MAX), format!("i{index}")));
            }
            let mut start = 0;
            while start < axes.len() {
                let longest =
                    (start + 1..=axes.len()).rev().find_map(|end| Some((end, merged(&axes[start..end])?)));
                parts.extend(longest.map(|(end, axis)| (axis, self.digit(index, start..end))));
                start = longest.map_or(start + 1, |(end, _)| end);
            }
        }
        if parts.is_empty() {
            parts.push(((1, 1), "0".into()));
        }
        parts.sort_by_key(|((_, stride), _)| std::cmp::Reverse(*stride));
        parts.into_iter().unzip()
    }

    /// Its text. In `parameters`, `{}` stands for the indices.
    pub fn function(&self, name: &str, parameters: &str, returned: &str) -> String {
        let indices: Vec<_> = (0..self.indices.len()).map(|index| format!("i{index}")).collect();
        let parameters = parameters.replace("{}", &indices.join(", "));
        let body: String = self.lines.iter().map(|line| format!("        {line}\n")).collect();
        format!("    def {name}({parameters}):\n{body}        return {returned}\n")
    }
}
