//! The statements of a random script, over the tiles that its writer keeps.

use super::*;

impl Writer {
    pub(super) fn statements(&mut self, most: u32) {
        for _ in 0..self.rng.u32(1..=most) {
            let shape = self.shape();
            match self.rng.u32(..if self.depth < 2 { 24 } else { 18 }) {
                0..=1 => self.copy(&shape),
                2 => self.fill(&shape),
                3..=6 => self.parallel(&shape),
                7..=9 => self.gemm(),
                10..=12 => self.reduce(&shape),
                13 => self.scan(&shape),
                14..=15 => {
                    let tile = self.any_source(&shape, &[]);
                    self.store(&tile);
                }
                16 => self.per_thread(&shape),
                17 => self.sum_by_hand(),
                18 => self.branch(),
                19..=20 if self.threads == self.all_threads => self.scope(),
                _ => self.repeat(|writer| writer.statements(3)),
            }
        }
    }

    /// A random box in a shape, as slices.
    pub(super) fn part(&mut self, shape: &[u32], extents: &[u32]) -> String {
        let slice = |(&whole, &extent): (&u32, &u32)| {
            let start = self.rng.u32(..=whole - extent) / if self.rng.bool() { 1 } else { 8 };
            format!("{start}:{}", start + extent)
        };
        list(&shape.iter().zip(extents).map(slice).collect::<Vec<_>>())
    }

    fn smaller(&mut self, shape: &[u32]) -> Vec<u32> {
        shape.iter().map(|&extent| self.pick(&[extent, extent.div_ceil(2), extent.div_ceil(3)])).collect()
    }

    fn copy(&mut self, shape: &[u32]) {
        let from = self.any_source(shape, &[]);
        let want = Want { is_wide: from.is_wide, ..small(shape) };
        if self.chance(0.25) {
            let (to, extents) = (self.source(want, &[&from]), self.smaller(shape));
            let (read, written) = (self.part(shape, &extents), self.part(shape, &extents));
            return self.line(format!("T.copy({}[{read}], {}[{written}])", from.name, to.name));
        }
        let to = self.destination(want, &[&from]);
        self.line(format!("T.copy({}, {})", from.name, to.name));
        self.define(&to);
    }

    fn fill(&mut self, shape: &[u32]) {
        let (to, value) = (self.destination(small(shape), &[]), self.pick(&["0", "-7", "3", "bx"]));
        let mut place = to.name.clone();
        if self.defined.contains(&to.name) && self.chance(0.5) {
            let extents = self.smaller(shape);
            place += &format!("[{}]", self.part(shape, &extents));
        }
        self.line(format!("T.fill({place}, {value})"));
        self.define(&to);
    }

    /// An `int32` for an iteration of a parallel loop that writes `to`.
    fn term(&mut self, to: &Tile, indices: &[&str]) -> String {
        let (shape, last) = (&to.shape, indices.len() - 1);
        let mut at: Vec<String> = indices.iter().map(ToString::to_string).collect();
        let dim = self.rng.usize(..indices.len());
        let name = match self.rng.u32(..12) {
            0 => return indices[dim].to_owned(),
            1 => return self.uniform(),
            2 => {
                let dtype = self.pick(&[SMALL, OTHER].concat());
                let (input, starts) = self.input(shape, dtype);
                at = starts.iter().zip(indices).map(|(start, index)| format!("{start} + {index}")).collect();
                input
            }
            3..=4 if last > 0 => {
                at = vec![at.remove(dim)];
                self.any_source(&[shape[dim]], &[]).name
            }
            5 => {
                at.reverse();
                self.any_source(&shape.iter().rev().copied().collect::<Vec<_>>(), &[to]).name
            }
            6 => {
                let (index, extent) = (indices[dim], shape[dim]);
                let moves = [
                    format!("{} - {index}", extent - 1),
                    format!("({index} + 3) % {extent}"),
                    format!("{index} // 2"),
                    "0".to_owned(),
                ];
                at[dim] = self.pick(&moves);
                self.any_source(shape, &[to]).name
            }
            7 => return self.element(&[to]),
            _ => self.any_source(shape, &[]).name,
        };
        format!("T.int32({name}[{}])", list(&at))
    }

    /// One element of some tile, as an `int32`.
    fn element(&mut self, not: &[&Tile]) -> String {
        let shape = self.shape();
        let (tile, at) = (self.any_source(&shape, not), shape.iter().map(|&extent| self.rng.u32(..extent)));
        format!("T.int32({}[{}])", tile.name, list(&at.collect::<Vec<_>>()))
    }

    /// Statements outside any parallel loop: all threads write one element, or each its own.
    fn per_thread(&mut self, shape: &[u32]) {
        let to = self.source(small(shape), &[]);
        let (value, mut at) = (self.element(&[&to]), vec!["0".to_owned(); shape.len()]);
        let dim = self.rng.usize(..shape.len());
        if !to.is_shared {
            at[dim] = self.rng.u32(..shape[dim]).to_string();
            return self.line(format!("{}[{}] = {value} % 15 - 7", to.name, list(&at)));
        }
        let thread = format!("T.get_thread_binding() % {}", self.threads);
        at[dim] = format!("{} - {thread}", shape[dim] - 1);
        self.line(format!("if {thread} < {}:", shape[dim]));
        self.line(format!("    {}[{}] = ({value} + T.get_thread_binding()) % 15 - 7", to.name, list(&at)));
    }

    /// Sums along the last dimension by hand: with atomics, or with a serial loop in a parallel one.
    fn sum_by_hand(&mut self) {
        let [rows, columns] = self.sides(1);
        let (from, to) = (self.source(small(&[rows, columns]), &[]), self.source(wide(&[rows]), &[]));
        if to.is_shared && self.chance(0.7) {
            self.line(format!("for i, j in T.Parallel({rows}, {columns}):"));
            return self.line(format!("    T.atomic_add({}[i], T.int32({}[i, j]))", to.name, from.name));
        }
        let count = self.pick(&[columns.to_string(), format!("i % {columns}")]);
        self.line(format!("for i in T.Parallel({rows}):"));
        let counts_by_hand = self.chance(0.4);
        if counts_by_hand {
            self.line("    step = T.alloc_var(T.int32)".to_owned());
            self.line(format!("    while step < {count} and T.int32({}[i, step]) != 3:", from.name));
        } else {
            self.line(format!("    for step in T.serial({count}):"));
        }
        self.line(format!("        {}[i] += T.int32({}[i, step])", to.name, from.name));
        if counts_by_hand {
            self.line("        step += 1".to_owned());
        }
    }

    fn parallel(&mut self, shape: &[u32]) {
        let indices = &["i", "j", "l"][..shape.len()];
        let adds = self.chance(0.3);
        let to = if adds { self.source(wide(shape), &[]) } else { self.destination(small(shape), &[]) };
        let mut value = self.term(&to, indices);
        for _ in 0..self.rng.u32(..3) {
            let other = self.term(&to, indices);
            value = match self.pick(&["+", "-", "*", "^", "max", "if"]) {
                "max" => format!("T.max({value}, {other})"),
                "if" => format!("T.if_then_else({other} % 3 == 0, {value}, 2)"),
                sign => format!("({value} {sign} {other})"),
            };
        }
        let is_partial = self.defined.contains(&to.name) && self.chance(0.15);
        let extents = if is_partial { self.smaller(shape) } else { shape.to_vec() };
        self.line(format!("for {} in T.Parallel({}):", list(indices), list(&extents)));
        let mut inside = "    ".to_owned();
        if self.defined.contains(&to.name) && self.chance(0.2) {
            self.line(format!("    if ({}) % 3 != 1:", indices.join(" + ")));
            inside += "    ";
        }
        self.line(format!(
            "{inside}{}[{}] {} {value} % 15 - 7",
            to.name,
            list(indices),
            if adds { "+=" } else { "=" }
        ));
        self.define(&to);
    }

    fn gemm(&mut self) {
        let [m, n, k] = self.sides(2);
        let dtype = self.pick(MULTIPLIED);
        // Results go on into casts and comparisons, where no tolerance would cover an inexact sum.
        let dtype = if dtype != "float32" && crate::harness::has_inexact_wmma() { "int8" } else { dtype };
        let total = if dtype == "int8" { "int32" } else { "float32" };
        let c = self.destination(Want { dtype: Some(total), is_shared: Some(false), ..wide(&[m, n]) }, &[]);
        if !self.defined.contains(&c.name) {
            self.line(format!("T.clear({})", c.name));
            self.define(&c);
        }
        let multiply = |writer: &mut Writer, loads: bool| {
            let mut operand = |shape: [u32; 2], not: &[&Tile]| {
                let (turned, is_shared) = (writer.chance(0.5), Some(writer.chance(0.8)));
                let shape = if turned { [shape[1], shape[0]] } else { shape };
                let want = Want { dtype: Some(dtype), is_shared, ..small(&shape) };
                let tile = if loads { writer.destination(want, not) } else { writer.source(want, &[]) };
                if loads {
                    writer.load(&tile);
                }
                (tile, python(turned))
            };
            let (a, turn_a) = operand([m, k], &[]);
            let (b, turn_b) = operand([k, n], &[&a]);
            let policy = writer.pick(&["Square", "Square", "FullRow", "FullCol"]);
            let clears = if writer.chance(0.15) { ", clear_accum=True" } else { "" };
            let options = format!(
                "transpose_A={turn_a}, transpose_B={turn_b}, policy=T.GemmWarpPolicy.{policy}{clears}"
            );
            writer.line(format!("T.gemm({}, {}, {}, {options})", a.name, b.name, c.name));
        };
        if self.depth < 2 && self.chance(0.5) {
            self.repeat(|writer| {
                multiply(writer, true);
                if writer.chance(0.3) {
                    writer.statements(2);
                }
            });
        } else {
            multiply(self, false);
        }
    }

    fn reduce(&mut self, shape: &[u32]) {
        let (dim, kind) = (self.rng.usize(..shape.len()), self.pick(&["sum", "sum", "max", "min", "absmax"]));
        let from = if kind == "sum" { self.source(small(shape), &[]) } else { self.any_source(shape, &[]) };
        let mut kept = shape.to_vec();
        kept[dim] = 1;
        if kept.len() > 1 && self.chance(0.85) {
            kept.remove(dim);
        }
        let want = Want { is_wide: kind == "sum" || from.is_wide, ..small(&kept) };
        let clears = self.chance(0.6);
        let to = if clears { self.destination(want, &[&from]) } else { self.source(want, &[&from]) };
        self.line(format!(
            "T.reduce_{kind}({}, {}, dim={dim}, clear={})",
            from.name,
            to.name,
            python(clears)
        ));
        self.define(&to);
    }

    fn scan(&mut self, shape: &[u32]) {
        let tile = self.destination(wide(shape), &[]);
        let (dim, reverse) = (self.rng.usize(..shape.len()), python(self.rng.bool()));
        self.load(&tile);
        self.line(format!("T.cumsum({}, dim={dim}, reverse={reverse})", tile.name));
    }

    /// Writes a block that may not run, so what it alone defines is undefined after it.
    pub(super) fn block(&mut self, header: String, body: impl FnOnce(&mut Writer)) {
        let defined = self.defined.len();
        self.line(header);
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.defined.truncate(defined);
    }

    fn branch(&mut self) {
        let index = self.uniform();
        let condition = match self.rng.u32(..3) {
            0 => format!("{index} % 2 == 0"),
            1 => format!("{} > 0", self.element(&[])),
            _ => format!("{}[{index}] > 0", self.tensor('x', &[5], "int32")),
        };
        if !self.loops.is_empty() && self.chance(0.3) {
            let exit = self.pick(&["break", "continue"]);
            return self.block(format!("if {condition}:"), |writer| writer.line(exit.to_owned()));
        }
        self.block(format!("if {condition}:"), |writer| writer.statements(3));
        if self.chance(0.4) {
            self.block("else:".to_owned(), |writer| writer.statements(2));
        }
    }

    fn repeat(&mut self, body: impl FnOnce(&mut Writer)) {
        let (index, trips) = (format!("k{}", self.body.len()), self.pick(&[0, 1, 2, 3, 4, 5, 5]));
        let count = match self.rng.u32(..5) {
            0..=1 => {
                let name = format!("n{}", self.parameters.len());
                self.parameters.push(format!("{name}: T.int32"));
                self.values.push(format!("{name}={trips}"));
                name
            }
            2 => format!("{trips} - {}", self.uniform()),
            _ => trips.to_string(),
        };
        let range = match self.rng.u32(..6) {
            0 => format!("T.serial({count})"),
            1 => format!("T.unroll({})", trips.min(2)),
            _ => format!("T.Pipelined({count}, num_stages={})", self.rng.u32(..5)),
        };
        self.loops.push(index.clone());
        if self.chance(0.15) {
            self.line(format!("{index} = T.alloc_var(T.int32, init=-1)"));
            self.block(format!("while ({index} := {index} + 1) < {count}:"), body);
        } else {
            self.block(format!("for {index} in {range}:"), body);
        }
        self.loops.pop();
    }
}
