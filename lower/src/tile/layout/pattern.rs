//! How a parallel loop's indices pick the elements of a fragment, and whether each thread holds its own.

use wavetile_ir::{Access, Axis, Expr, Layout, Space, Var};

use crate::Context;
use crate::simplify::Sum;

/// For each dimension of a fragment, a loop index (or none) plus a constant. No index appears twice.
#[derive(Clone, PartialEq)]
pub struct Pattern(Vec<(Option<usize>, u32)>);

impl Pattern {
    /// The pattern of an access, if it is to a fragment and has one.
    pub fn of(cx: &mut Context, vars: &[Var], access: &Access) -> Option<Pattern> {
        if cx.space(access.buffer) != Space::Fragment {
            return None;
        }
        let mut dims: Vec<(Option<usize>, u32)> = Vec::new();
        for &index in &access.indices {
            // The simplifier would take the index of a loop of one iteration for zero.
            let sum = if vars.iter().any(|&var| cx[index] == Expr::Var(var)) {
                Sum::term(index)
            } else {
                cx.simplifier().sum(index)
            };
            let var = match sum.terms[..] {
                [] => None,
                [(term, 1)] => Some(vars.iter().position(|&var| cx[term] == Expr::Var(var))?),
                _ => return None,
            };
            if var.is_some() && dims.iter().any(|&(earlier, _)| earlier == var) {
                return None;
            }
            dims.push((var, u32::try_from(sum.constant).ok().filter(|&offset| offset < 1 << 30)?));
        }
        Some(Pattern(dims))
    }

    /// Whether a loop of this shape runs over exactly the elements of a fragment of that shape.
    pub fn is_whole(&self, shape: &[u32], fragment: &[u32]) -> bool {
        self.0
            .iter()
            .zip(fragment)
            .all(|(&(var, offset), &extent)| offset == 0 && var.map_or(1, |var| shape[var]) == extent)
    }

    /// Whether each iteration of a loop of this shape picks another element.
    pub fn covers(&self, shape: &[u32]) -> bool {
        (0..shape.len()).all(|var| shape[var] == 1 || self.0.iter().any(|&(used, _)| used == Some(var)))
    }

    /// The layout that puts each iteration of a loop where its element of the fragment is.
    pub fn loop_layout(&self, fragment: &Layout, rank: usize) -> Layout {
        let dims: Vec<_> =
            (0..rank).map(|var| self.0.iter().position(|&(used, _)| used == Some(var))).collect();
        fragment.select(&dims)
    }

    /// The layout that puts each element of the fragment where the iterations that pick it are.
    pub fn fragment_layout(&self, of_loop: &Layout) -> Layout {
        of_loop.select(&self.0.iter().map(|&(var, _)| var).collect::<Vec<_>>())
    }

    fn pick(&self, iteration: &[u32]) -> impl Iterator<Item = u32> {
        self.0.iter().map(|&(var, _)| var.map_or(0, |var| iteration[var]))
    }

    /// The register that holds the element for the iteration in a register of the loop, if there is one.
    pub fn register(&self, of_loop: &Layout, fragment: &Layout, register: u32) -> Option<u32> {
        let iteration = of_loop.element(0, register);
        fragment.register(
            &self
                .pick(&iteration)
                .zip(&self.0)
                .map(|(index, (_, offset))| index + offset)
                .collect::<Vec<_>>(),
        )
    }

    /// Whether every thread holds the elements that its iterations pick, each in the same register as the
    /// other threads do. An element is a thread's part plus a register's, so the two can be checked apart.
    pub fn is_held(&self, of_loop: &Layout, fragment: &Layout, threads: u32) -> bool {
        let is_padding = |register| {
            of_loop.element(0, register).iter().zip(&of_loop.shape).any(|(index, end)| index >= end)
        };
        (0..threads).all(|thread| self.pick(&of_loop.element(thread, 0)).eq(fragment.element(thread, 0)))
            && (0..of_loop.span(Axis::Register))
                .all(|register| is_padding(register) || self.register(of_loop, fragment, register).is_some())
    }
}
