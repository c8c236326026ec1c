//! Statements, one to a line.

use super::cursor::{Cursor, case_named};
use super::{Named, Parser, Result};
use crate::intrinsic::{Invocation, Passing, Registers};
use crate::{
    Access, Block, BufferId, Call, Combine, DType, ExprId, Gemm, Intrinsic, Op, Primitive, Reduce, Region,
    Schedule, Signal, Token, Type, Var, WavePolicy,
};

/// A name to the left of `=`, with its type if that is written.
type Target<'t> = (Cursor<'t>, Option<Type>);

fn combine_named(name: &str) -> Option<Combine> {
    match name {
        "and" => Some(Combine::And),
        _ => case_named(name),
    }
}

impl<'t> Parser<'t> {
    /// Reads a line, with the blocks under it. A declaration, or a name for an expression, gives no statement.
    pub(super) fn line(&mut self) -> Result<Option<Op>> {
        let mut ahead = self.at.after_word();
        if ahead.sees("[") && !self.at.peek().is_empty() {
            return self.store().map(Some);
        }
        if ahead.sees("=") || ahead.sees(",") || ahead.eat(":") && !ahead.is_at_end() {
            return self.assignment();
        }
        if self.declaration()? {
            return Ok(None);
        }
        match self.compound()? {
            Some(op) => Ok(Some(op)),
            None => self.simple().map(Some),
        }
    }

    fn store(&mut self) -> Result<Op> {
        let mut to = self.element()?;
        self.at.expect("=")?;
        let value = self.expr()?;
        to.mask = self.mask()?;
        Ok(Op::Store { to, value })
    }

    fn element(&mut self) -> Result<Access> {
        let buffer = self.buffer()?;
        self.at.expect("[")?;
        Ok(Access { buffer, indices: self.list("]", Self::expr)?, mask: None })
    }

    fn mask(&mut self) -> Result<Option<ExprId>> {
        self.at.eat("where").then(|| self.expr()).transpose()
    }

    fn target(&mut self) -> Result<Target<'t>> {
        let place = self.at;
        self.at.name()?;
        Ok((place, self.at.eat(":").then(|| self.at.ty()).transpose()?))
    }

    /// Defines the one variable that a statement gives, which has this type unless another is written.
    fn result(&mut self, targets: &[Target<'t>], implied: Type) -> Result<Var> {
        match *targets {
            [(place, ty)] => self.define(place, ty.unwrap_or(implied)),
            _ => Err(targets.last().map_or(self.at, |(place, _)| *place).error("this gives one value")),
        }
    }

    fn typed_results(&mut self, targets: &[Target<'t>]) -> Result<Vec<Var>> {
        let untyped = |place: Cursor| place.error("an instruction's result needs its type, as in `v: int32`");
        targets.iter().map(|&(place, ty)| self.define(place, ty.ok_or_else(|| untyped(place))?)).collect()
    }

    fn assignment(&mut self) -> Result<Option<Op>> {
        let targets = self.several(Self::target)?;
        self.at.expect("=")?;
        if let Some(op) = self.effect(&targets)? {
            return Ok(Some(op));
        }
        let value = self.expr()?;
        let found = self.kernel.exprs.ty(value);
        match targets[..] {
            [(place, Some(ty))] if ty != found => Err(place.error(format!("this is {found}, and not {ty}"))),
            [(place, _)] => self.bind(place, Named::Value(value)).map(|()| None),
            _ => Err(targets[1].0.error("an expression gives one value")),
        }
    }

    /// Reads one of the statements that can define variables, if one comes next.
    fn effect(&mut self, targets: &[Target<'t>]) -> Result<Option<Op>> {
        let word = self.at.peek();
        let ahead = self.at.after_word();
        Ok(Some(match word {
            _ if ahead.sees("[") && !word.is_empty() && !targets.is_empty() => {
                let mut from = self.element()?;
                from.mask = self.mask()?;
                if !self.at.is_at_end() {
                    return Err(self
                        .at
                        .expected("the end of the line")
                        .help("a load is a statement of its own"));
                }
                Op::Load {
                    result: self.result(targets, self.kernel.buffers[from.buffer].dtype.into())?,
                    from,
                }
            }
            _ if ahead.sees("(")
                && let Some(combine) = word.strip_prefix("atomic_").and_then(combine_named) =>
            {
                self.at.expect(&format!("{word} ("))?;
                let mut to = self.element()?;
                self.at.expect(",")?;
                let value = self.expr()?;
                self.at.expect(")")?;
                to.mask = self.mask()?;
                let result = (!targets.is_empty()).then(|| self.result(targets, self.kernel.exprs.ty(value)));
                Op::Atomic { combine, to, value, result: result.transpose()? }
            }
            "shuffle" | "shuffle_xor" if ahead.sees("(") => {
                self.at.expect(&format!("{word} ("))?;
                let value = self.expr()?;
                self.at.expect(",")?;
                let lane = self.expr()?;
                let width = self.keyword("width")?;
                self.at.expect(")")?;
                let result = self.result(targets, self.kernel.exprs.ty(value))?;
                Op::Shuffle { result, value, lane, xor: word == "shuffle_xor", width }
            }
            "invoke" => Op::Invoke(self.invocation(targets)?),
            _ => {
                let Some((intrinsic, arguments)) = self.intrinsic()? else { return Ok(None) };
                let reads = self.buffers_after("reads")?;
                let writes = self.buffers_after("writes")?;
                Op::Call(Call { intrinsic, arguments, results: self.typed_results(targets)?, reads, writes })
            }
        }))
    }

    /// `, name=count`
    fn keyword<T: std::str::FromStr>(&mut self, name: &str) -> Result<T> {
        self.at.expect(&format!(", {name}"))?;
        self.at.setting()
    }

    fn buffers_after(&mut self, verb: &str) -> Result<Vec<BufferId>> {
        if self.at.eat(verb) { self.several(Self::buffer) } else { Ok(Vec::new()) }
    }

    /// Reads an instruction and its arguments, if one comes next.
    fn intrinsic(&mut self) -> Result<Option<(Intrinsic, Vec<ExprId>)>> {
        let word = self.at.peek();
        let is_called = self.at.after_word().sees("(");
        let intrinsic = match word {
            "llvm" => Intrinsic::Llvm(
                self.at.take_while(|c| c == '.' || super::is_name_character(c)).to_owned().into(),
            ),
            "call" => {
                self.at.expect("call")?;
                Intrinsic::Llvm(self.at.string()?.into())
            }
            "invariant_load" if is_called => {
                self.at.expect("invariant_load")?;
                Intrinsic::InvariantLoad
            }
            "ballot" if is_called => {
                self.at.expect("ballot")?;
                Intrinsic::Ballot
            }
            "asm" => {
                self.at.expect("asm")?;
                Intrinsic::Assembly {
                    template: self.at.string()?.into(),
                    constraints: self.at.string()?.into(),
                }
            }
            "fence" if is_called => {
                self.at.expect("fence (")?;
                let scope = self.at.string()?;
                self.at.expect(")")?;
                return Ok(Some((Intrinsic::Fence(scope.into()), Vec::new())));
            }
            _ if is_called && let Some(number) = word.strip_prefix("outlined_") => {
                let number = number
                    .parse()
                    .ok()
                    .filter(|&number: &u32| (number as usize) < self.kernel.outlined.len());
                Intrinsic::Outlined(self.at.word("outlined code that has been defined", |_| number)?)
            }
            _ => return Ok(None),
        };
        self.at.expect("(")?;
        Ok(Some((intrinsic, self.list(")", Self::expr)?)))
    }

    /// `invoke "name" kind instruction(arguments) passing(...) returning(...)`
    fn invocation(&mut self, targets: &[Target<'t>]) -> Result<Invocation> {
        self.at.expect("invoke")?;
        let name = self.at.string()?;
        let kind = self.at.word("`hint`, `pure`, `effect` or `wait`", case_named)?;
        let (intrinsic, arguments) = self.intrinsic()?.ok_or_else(|| self.at.expected("an instruction"))?;
        let passing = self.clause("passing", |parser| match case_named(parser.at.peek()) {
            Some(effect) => {
                parser.at = parser.at.after_word();
                Ok(Passing::Address(parser.buffer()?, effect))
            }
            None => parser.registers().map(Passing::Registers),
        })?;
        let returning = self.clause("returning", Self::registers)?;
        Ok(Invocation {
            name,
            kind,
            intrinsic,
            arguments,
            passing,
            results: self.typed_results(targets)?,
            returning,
        })
    }

    /// `name(items)`, or nothing.
    fn clause<T>(&mut self, name: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.at.eat(name) {
            return Ok(Vec::new());
        }
        self.at.expect("(")?;
        self.list(")", item)
    }

    fn registers(&mut self) -> Result<Registers> {
        let numbers = self.at.ty()?;
        let word = if self.at.eat("as") { self.at.ty()? } else { numbers };
        Ok(Registers { dtype: numbers.dtype, count: numbers.length, word })
    }

    /// Reads a statement that has blocks, if one comes next.
    fn compound(&mut self) -> Result<Option<Op>> {
        let start = self.at;
        let before = self.defined.len();
        let Some(mut op) = self.opening()? else { return Ok(None) };
        let mut blocks = vec![self.block(start.column())?];
        self.close(before);
        if matches!(op, Op::If { .. })
            && let Some(line) = self.lines.pop_if(|line| line.column() == start.column() && line.sees("else"))
        {
            self.at = line.after_word();
            blocks.push(self.block(start.column())?);
        }
        op.blocks_mut().zip(blocks).for_each(|(empty, block)| *empty = block);
        Ok(Some(op))
    }

    /// The first line of such a statement, which gives it with its blocks empty.
    fn opening(&mut self) -> Result<Option<Op>> {
        let start = self.at;
        let body = Block::new();
        self.at = start.after_word();
        Ok(Some(match start.peek() {
            "for" => self.for_loop()?,
            "loop" => Op::Loop { body },
            "if" => Op::If { condition: self.expr()?, then: body, otherwise: Block::new() },
            "scope" => {
                self.at.expect("threads")?;
                Op::Scope { threads: self.at.setting()?, body }
            }
            "no_barrier" => Op::NoBarrier { body },
            "wave_role" => Op::WaveRole { threads: self.threads()?, body },
            "role" if self.at.sees("threads") => Op::Role { threads: self.threads()?, body },
            "async" if self.at.eat("load") => {
                let barriers = self.buffer()?;
                self.at.expect("[")?;
                let index = self.expr()?;
                self.at.expect("]")?;
                Op::Async { work: crate::Asynchronous::Load { barriers, index }, body }
            }
            "async" => {
                Op::Async { work: self.at.word("`load`, `store`, `copy` or `gemm`", case_named)?, body }
            }
            "fill_stage" => Op::FillStage { token: self.token()?, body },
            "async_copy" => Op::AsyncCopy { body },
            _ => {
                self.at = start;
                return Ok(None);
            }
        }))
    }

    /// `threads first..end`
    fn threads(&mut self) -> Result<std::ops::Range<u32>> {
        self.at.expect("threads")?;
        let first = self.at.count()?;
        self.at.expect("..")?;
        Ok(first..self.at.count()?)
    }

    /// `kind, barriers, operands, guards=[effect buffer]`
    fn synchronization(&mut self) -> Result<crate::Synchronization> {
        let kind: crate::SyncKind = self.at.word("a step of synchronisation", case_named)?;
        let barriers =
            kind.has_barrier().then(|| self.at.expect(",").and_then(|()| self.buffer())).transpose()?;
        let operands = kind.operands().iter().map(|_| self.at.expect(",").and_then(|()| self.expr()));
        let (operands, mut guards) = (operands.collect::<Result<_>>()?, Vec::new());
        if self.at.eat_option("guards") {
            self.at.expect("= [")?;
            guards = self.list("]", |parser| {
                let effect = parser.at.word("an effect", case_named)?;
                Ok((parser.buffer()?, effect))
            })?;
        }
        Ok(crate::Synchronization { kind, barriers, operands, guards })
    }

    fn for_loop(&mut self) -> Result<Op> {
        let targets = if self.at.sees("in") { Vec::new() } else { self.several(Self::target)? };
        self.at.expect("in")?;
        let kinds = ["range", "unrolled", "pipelined", "steady", "parallel"];
        let expected = "`range`, `unrolled`, `pipelined`, `steady` or `parallel`";
        let kind = self.at.word(expected, |word| kinds.contains(&word).then_some(word))?;
        self.at.expect("(")?;
        if kind == "parallel" {
            let mut extents = Vec::new();
            let mut layout = None;
            self.list(")", |parser| match parser.at.eat("layout") {
                true => parser.layout(&extents).map(|found| layout = Some(found)),
                false => parser.expr().map(|extent| extents.push(extent)),
            })?;
            let vars = targets.iter().map(|&target| self.result(&[target], DType::I32.into()));
            return Ok(Op::Parallel {
                vars: vars.collect::<Result<_>>()?,
                extents,
                layout,
                body: Block::new(),
            });
        }
        let count = self.expr()?;
        let schedule = match kind {
            "range" => Schedule::Serial,
            "unrolled" => Schedule::Unrolled,
            "pipelined" => Schedule::Pipelined(self.keyword("stages")?),
            _ => {
                Schedule::Steady { unroll: self.keyword("unroll")?, unmasked: self.at.eat_option("unmasked") }
            }
        };
        self.at.expect(")")?;
        let var = self.result(&targets, self.kernel.exprs.ty(count))?;
        Ok(Op::For { var, count, schedule, body: Block::new() })
    }

    /// Reads a statement that has no blocks and defines nothing.
    fn simple(&mut self) -> Result<Op> {
        if let Some(op) = self.effect(&[])? {
            return Ok(op);
        }
        let start = self.at;
        self.at = start.after_word();
        let op = match start.peek() {
            "break" => return Ok(Op::Break),
            "continue" => return Ok(Op::Continue),
            _ if !self.at.eat("(") => return Err(start.expected("a statement")),
            "barrier" => Op::Barrier { global: self.at.eat("global") },
            "sync" => Op::Sync(self.synchronization()?),
            "async_wait" => {
                self.at.expect("pending")?;
                Op::AsyncWait { pending: self.at.setting()? }
            }
            "mma_wait" => {
                self.at.expect("[")?;
                Op::MmaWait { fragments: self.list("]", Self::buffer)?, pending: self.keyword("pending")? }
            }
            "open" => Op::Signal { token: self.token()?, signal: Signal::Open(self.keyword("waves")?) },
            "acquire" => Op::Signal { token: self.token()?, signal: Signal::Acquire(self.keyword("bytes")?) },
            "await" => Op::Signal { token: self.token()?, signal: Signal::Await },
            "release" => Op::Signal { token: self.token()?, signal: Signal::Release },
            _ => {
                let primitive = self.primitive(start)?;
                let variant = self
                    .at
                    .eat_option("variant")
                    .then(|| self.at.expect("=").and_then(|()| self.at.string()));
                Op::Tile { primitive, variant: variant.transpose()? }
            }
        };
        self.at.expect(")")?;
        Ok(op)
    }

    /// `ring[stage], parity=parity`
    fn token(&mut self) -> Result<Token> {
        let ring = self.buffer()?;
        self.at.expect("[")?;
        let stage = self.expr()?;
        self.at.expect("] , parity =")?;
        Ok(Token { ring, stage, parity: self.expr()? })
    }

    /// A whole buffer, or `buffer[start:+extent, index]`.
    fn region(&mut self) -> Result<Region> {
        let place = self.at;
        let buffer = self.buffer()?;
        if !self.at.eat("[") {
            let extents = self.constant_shape(&self.kernel.buffers[buffer].shape);
            let extents = extents
                .ok_or_else(|| place.error("this has no constant shape, so it needs `[start:+extent]`"))?;
            return Ok(Region { buffer, start: vec![self.kernel.exprs.i32(0); extents.len()], extents });
        }
        let dims = self.list("]", |parser| {
            let start = parser.expr()?;
            if !parser.at.eat(":") {
                return Ok((start, 1));
            }
            parser.at.expect("+")?;
            Ok((start, parser.at.count::<u32>()?))
        })?;
        let (start, extents) = dims.into_iter().unzip();
        Ok(Region { buffer, start, extents })
    }

    fn next_region(&mut self) -> Result<Region> {
        self.at.expect(",")?;
        self.region()
    }

    /// Reads the arguments of the primitive whose name is at `place`, but for its variant.
    fn primitive(&mut self, place: Cursor) -> Result<Primitive> {
        let name = place.peek();
        let combine = |prefix: &str| name.strip_prefix(prefix).and_then(case_named);
        Ok(match name {
            "copy" => Primitive::Copy { from: self.region()?, to: self.next_region()? },
            "fill" => {
                let to = self.region()?;
                self.at.expect(",")?;
                Primitive::Fill { to, value: self.expr()? }
            }
            "gemm" => Primitive::Gemm(self.gemm()?),
            _ if let Some(combine) = combine("reduce_").or(combine("reduce_abs")) => {
                Primitive::Reduce(Reduce {
                    combine,
                    absolute: name.starts_with("reduce_abs"),
                    from: self.region()?,
                    to: self.next_region()?,
                    dim: self.keyword("dim")?,
                    accumulate: self.at.eat_option("accumulate"),
                })
            }
            _ if let Some(combine) = combine("scan_") => Primitive::Scan {
                combine,
                tile: self.region()?,
                dim: self.keyword("dim")?,
                reverse: self.at.eat_option("reverse"),
            },
            _ => return Err(place.expected("a statement")),
        })
    }

    /// `a, b, c`, or `a, b, scales of a, scales of b, c`, and then the options.
    fn gemm(&mut self) -> Result<Gemm> {
        let (a, b, mut c) = (self.region()?, self.next_region()?, self.next_region()?);
        let mut scales = Vec::new();
        let mut ahead = self.at;
        if ahead.eat(",")
            && !ahead.sees("transpose_a")
            && !ahead.sees("transpose_b")
            && !ahead.after_word().sees("=")
        {
            scales = vec![c, self.next_region()?];
            c = self.next_region()?;
        }
        let transpose_a = self.at.eat_option("transpose_a");
        let transpose_b = self.at.eat_option("transpose_b");
        let mut policy = WavePolicy::Square;
        if self.at.eat_option("policy") {
            self.at.expect("=")?;
            let named = |word| {
                [WavePolicy::FullRow, WavePolicy::FullColumn]
                    .into_iter()
                    .find(|policy| format!("{policy:?}") == word)
            };
            policy = self.at.word("`FullRow` or `FullColumn`", named)?;
        }
        Ok(Gemm { a, b, c, transpose_a, transpose_b, policy, scales })
    }
}
