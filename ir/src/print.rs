//! The IR as text. [`parse`](crate::parse) reads a kernel's back, so it holds all that a pass may look at.
//!
//! ```text
//! kernel scale(x: float32[n], n: size int32) grid=((n + 63) // 64, 1, 1) threads=64:
//!     for i in parallel(64):
//!         v0 = x[workgroup.x * 64 + i]
//!         x[workgroup.x * 64 + i] = v0 * 2.0
//! ```
//!
//! A region is `x[start:+extent]`. A long expression is bound to a name such as `t0` where it is first met, and
//! the name stands for it from there on, so the text is linear in the size of the arena. Names are given in
//! order of appearance, so the text does not depend on ids.

use std::fmt::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::bind::size_text;
use crate::host::{self, Launch, Operand, Plan, Step, Storage};
use crate::intrinsic::{Invocation, Passing, Registers};
use crate::launch::TensorMap;
use crate::parse::{RESERVED, is_name_character};
use crate::{
    Access, Binary, Buffer, BufferId, Call, DType, Execution, Expr, ExprId, Intrinsic, Kernel, Layout, Op,
    Outlined, Parameter, Primitive, Purpose, Region, Schedule, Signal, Size, Stmt, Token, Type, Unary, Unit,
    Var, WavePolicy, number, visit,
};

/// The longest text that is repeated at each use, and the longest that is inlined at all.
const REPEATED: usize = 28;
const INLINED: usize = 90;

/// How tightly an expression's outermost operator binds, as in Python.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Binding {
    Choice,
    Comparison,
    Or,
    Xor,
    And,
    Shift,
    Sum,
    Product,
    Prefix,
    Atom,
}

fn lower(value: impl fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

fn join(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.length {
            1 => write!(f, "{}", self.dtype),
            length => write!(f, "{}x{length}", self.dtype),
        }
    }
}

fn constant(dtype: DType, bits: u64) -> String {
    let (int, float) = (|| number::decode_int(dtype, bits), || number::decode_float(dtype, bits));
    match dtype {
        DType::Bool => (if bits == 0 { "False" } else { "True" }).to_owned(),
        DType::I32 => int().to_string(),
        DType::I64 => format!("{}L", int()),
        _ if dtype.is_float() && float().is_nan() && bits != number::encode_float(dtype, f64::NAN) => {
            format!("{dtype}({bits:#x})")
        }
        DType::F32 => format!("{:?}", float() as f32),
        _ if dtype.is_float() => format!("{dtype}({:?})", float()),
        _ => format!("{dtype}({})", int()),
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A name that reads back as one word.
fn identifier(name: &str) -> String {
    let word: String = name.chars().map(|c| if is_name_character(c) { c } else { '_' }).collect();
    if word.starts_with(|c: char| !c.is_ascii_digit()) { word } else { format!("_{word}") }
}

fn registers(&Registers { dtype, count, word }: &Registers) -> String {
    let numbers = Type { dtype, length: count };
    if word == numbers { numbers.to_string() } else { format!("{numbers} as {word}") }
}

/// The expressions of a block that have more than one user, and the buffers that the block names.
fn uses(kernel: &Kernel, block: &[Stmt]) -> (FxHashSet<ExprId>, FxHashSet<BufferId>) {
    let mut pending = Vec::new();
    visit::walk(block, &mut |stmt| pending.extend(stmt.op.exprs()));
    let mut buffers: FxHashSet<_> = visit::effects(block).into_iter().map(|(buffer, _)| buffer).collect();
    let (mut seen, mut shared) = (FxHashSet::default(), FxHashSet::default());
    while let Some(id) = pending.pop() {
        match &kernel.exprs[id] {
            _ if !seen.insert(id) => _ = shared.insert(id),
            Expr::Address(buffer) => _ = buffers.insert(*buffer),
            node => node.for_each(|operand| pending.push(operand)),
        }
    }
    (shared, buffers)
}

/// A purpose's name, and the other buffer that it speaks of.
fn purpose(purpose: Purpose) -> (&'static str, Option<BufferId>) {
    match purpose {
        Purpose::General => ("general", None),
        Purpose::Temporary => ("temporary", None),
        Purpose::Conversion(other) => ("conversion", Some(other)),
        Purpose::Mirror(other) => ("mirror", Some(other)),
        Purpose::Transposed => ("transposed", None),
        Purpose::Exchange => ("exchange", None),
        Purpose::Partial => ("partial", None),
        Purpose::Spilled => ("spilled", None),
        Purpose::Stages => ("stages", None),
        Purpose::LiveRange => ("live_range", None),
        Purpose::RingStages(other) => ("ring_stages", Some(other)),
        Purpose::Tokens(other) => ("tokens", Some(other)),
        Purpose::StoreSource => ("store_source", None),
        Purpose::NamedBarriers => ("named_barriers", None),
        Purpose::StoreSlots => ("store_slots", None),
        Purpose::CommitBarriers(other) => ("commit_barriers", Some(other)),
    }
}

struct Printer<'a> {
    kernel: &'a Kernel,
    out: String,
    depth: usize,
    /// The expressions that have more than one user.
    shared: FxHashSet<ExprId>,
    texts: FxHashMap<ExprId, (String, Binding)>,
    vars: FxHashMap<Var, String>,
    buffers: FxHashMap<BufferId, String>,
    /// The names that the kernel's variables have of their own, which no unnamed one may take from them.
    own_names: FxHashSet<&'a str>,
    taken: FxHashSet<String>,
    /// The next number to try after each stem.
    numbers: FxHashMap<String, u32>,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel) -> Printer<'a> {
        Printer {
            kernel,
            out: String::new(),
            depth: 0,
            shared: FxHashSet::default(),
            texts: FxHashMap::default(),
            vars: FxHashMap::default(),
            buffers: FxHashMap::default(),
            own_names: kernel.exprs.vars.values().map(|data| data.name.as_str()).collect(),
            taken: RESERVED.iter().map(|&word| word.to_owned()).collect(),
            numbers: FxHashMap::default(),
        }
    }

    fn line(&mut self, text: impl fmt::Display) {
        writeln!(self.out, "{:1$}{text}", "", self.depth * 4).expect("a string takes any text");
    }

    /// `name` with a suffix if it is taken; for an empty one, `prefix` with a number.
    fn fresh(&mut self, name: &str, prefix: &str) -> String {
        if !name.is_empty() && self.taken.insert(identifier(name)) {
            return identifier(name);
        }
        let (stem, first) =
            if name.is_empty() { (prefix.to_owned(), 0) } else { (identifier(name) + "_", 1) };
        let number = self.numbers.entry(stem.clone()).or_insert(first);
        loop {
            let text = format!("{stem}{number}");
            *number += 1;
            let is_kept = prefix == "v" && self.own_names.contains(text.as_str());
            if !is_kept && self.taken.insert(text.clone()) {
                return text;
            }
        }
    }

    fn var(&mut self, var: Var) -> String {
        if !self.vars.contains_key(&var) {
            let name = self.fresh(&self.kernel.exprs.vars[var].name, "v");
            self.vars.insert(var, name);
        }
        self.vars[&var].clone()
    }

    /// A variable where it is defined, with its type unless that is a scalar which the statement implies.
    fn definition(&mut self, var: Var, is_implied: bool) -> String {
        let (name, ty) = (self.var(var), self.kernel.exprs.vars[var].ty);
        if is_implied && ty.length == 1 { name } else { format!("{name}: {ty}") }
    }

    fn buffer(&mut self, buffer: BufferId) -> String {
        if !self.buffers.contains_key(&buffer) {
            let name = self.fresh(&self.kernel.buffers[buffer].name, "b");
            self.buffers.insert(buffer, name);
        }
        self.buffers[&buffer].clone()
    }

    /// The text of an expression, after writing the lines that name its long parts.
    fn expr(&mut self, root: ExprId) -> String {
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            let before = pending.len();
            if !self.texts.contains_key(&id) {
                self.kernel.exprs[id]
                    .for_each(|a| pending.extend((!self.texts.contains_key(&a)).then_some(a)));
                pending[before..].reverse();
                if pending.len() > before {
                    continue;
                }
                let (mut text, mut binding) = self.node(id);
                let is_leaf = matches!(self.kernel.exprs[id], Expr::Const(_) | Expr::Var(_));
                let longest = if self.shared.contains(&id) { REPEATED } else { INLINED };
                // No line can come before the header, whose expressions the verifier keeps small.
                if text.len() > longest && !is_leaf && self.depth > 0 {
                    let name = self.fresh("", "t");
                    self.line(format_args!("{name} = {text}"));
                    (text, binding) = (name, Binding::Atom);
                }
                self.texts.insert(id, (text, binding));
            }
            pending.pop();
        }
        self.texts[&root].0.clone()
    }

    fn list(&mut self, ids: &[ExprId]) -> String {
        join(ids.iter().map(|&id| self.expr(id)))
    }

    /// The known text of an operand, in brackets unless it binds as `enough` asks.
    fn operand(&self, id: ExprId, enough: impl Fn(Binding) -> bool) -> String {
        let (text, binding) = &self.texts[&id];
        if enough(*binding) { text.clone() } else { format!("({text})") }
    }

    fn node(&mut self, id: ExprId) -> (String, Binding) {
        let exprs = &self.kernel.exprs;
        let ty = exprs.ty(id);
        let operands = |ids: &[ExprId]| join(ids.iter().map(|id| self.texts[id].0.clone()));
        let is_constant = |id: ExprId| matches!(exprs[id], Expr::Const(_));
        let atom = match exprs[id] {
            // Without the brackets, these would read back as constants.
            Expr::Unary(Unary::Neg, a) if is_constant(a) => {
                return (format!("-({})", operands(&[a])), Binding::Prefix);
            }
            Expr::Cast(a) if is_constant(a) => format!("{ty}(({}))", operands(&[a])),
            Expr::Const(bits) => constant(ty.dtype, bits),
            Expr::Var(var) => self.var(var),
            Expr::Thread => "thread".to_owned(),
            Expr::Workgroup(axis) => format!("workgroup.{}", ["x", "y", "z"][axis as usize]),
            Expr::Unary(op @ (Unary::Neg | Unary::Not), a) => {
                let sign = if op == Unary::Neg { '-' } else { '~' };
                return (format!("{sign}{}", self.operand(a, |a| a > Binding::Prefix)), Binding::Prefix);
            }
            Expr::Unary(op, a) => format!("{}({})", lower(op), operands(&[a])),
            Expr::Binary(op, a, b) => {
                let (sign, binding) = match op {
                    Binary::Min | Binary::Max => {
                        return (format!("{}({})", lower(op), operands(&[a, b])), Binding::Atom);
                    }
                    Binary::Add => ("+", Binding::Sum),
                    Binary::Sub => ("-", Binding::Sum),
                    Binary::Mul => ("*", Binding::Product),
                    Binary::Div => (if ty.dtype.is_float() { "/" } else { "//" }, Binding::Product),
                    Binary::Mod => ("%", Binding::Product),
                    Binary::And => ("&", Binding::And),
                    Binary::Or => ("|", Binding::Or),
                    Binary::Xor => ("^", Binding::Xor),
                    Binary::Shl => ("<<", Binding::Shift),
                    Binary::Shr => (">>", Binding::Shift),
                    Binary::Eq => ("==", Binding::Comparison),
                    Binary::Ne => ("!=", Binding::Comparison),
                    Binary::Lt => ("<", Binding::Comparison),
                    Binary::Le => ("<=", Binding::Comparison),
                };
                // Few readers know how bit operations rank, so they get brackets that Python would not need.
                let is_bitwise = Binding::Comparison < binding && binding < Binding::Sum;
                let least = if is_bitwise { Binding::Product } else { binding };
                let a = self.operand(a, |a| a > least || (a == binding && !op.compares()));
                return (format!("{a} {sign} {}", self.operand(b, |b| b > least)), binding);
            }
            Expr::Select(condition, a, b) => {
                let [condition, a, b] = [condition, a, b].map(|id| self.operand(id, |b| b > Binding::Choice));
                return (format!("{a} if {condition} else {b}"), Binding::Choice);
            }
            Expr::Cast(a) => format!("{ty}({})", operands(&[a])),
            Expr::Reinterpret(a) => format!("reinterpret({}, {ty})", operands(&[a])),
            Expr::Fma(a, b, c) => format!("fma({})", operands(&[a, b, c])),
            Expr::Vector(ref items) if items.iter().all(|item| *item == items[0]) => {
                format!("splat({}, {})", operands(&items[..1]), items.len())
            }
            Expr::Vector(ref items) => format!("[{}]", operands(items)),
            Expr::Extract(a, index) => format!("{}.{index}", self.operand(a, |a| a == Binding::Atom)),
            Expr::Address(buffer) => format!("address({})", self.buffer(buffer)),
            Expr::TensorMap(index) => format!("tensor_map({index})"),
        };
        (atom, Binding::Atom)
    }

    /// The element, and what follows the statement for its mask.
    fn access(&mut self, access: &Access) -> (String, String) {
        let element = format!("{}[{}]", self.buffer(access.buffer), self.list(&access.indices));
        (element, access.mask.map_or(String::new(), |mask| format!(" where {}", self.expr(mask))))
    }

    fn region(&mut self, region: &Region) -> String {
        let Kernel { exprs, buffers, .. } = self.kernel;
        let name = self.buffer(region.buffer);
        let dims = || region.start.iter().zip(&region.extents);
        let is_whole = dims().zip(&buffers[region.buffer].shape).all(|((&start, &extent), &size)| {
            exprs.as_int(start) == Some(0) && exprs.as_int(size) == Some(extent.into())
        });
        if is_whole {
            return name;
        }
        let slices = dims().map(|(&start, &extent)| match extent {
            1 => self.expr(start),
            _ => format!("{}:+{extent}", self.expr(start)),
        });
        format!("{name}[{}]", join(slices))
    }

    fn token(&mut self, token: &Token) -> String {
        format!("{}[{}], parity={}", self.buffer(token.ring), self.expr(token.stage), self.expr(token.parity))
    }

    fn primitive(&mut self, op: &Op, primitive: &Primitive, variant: Option<&str>) -> String {
        let mut arguments: Vec<String> = op.regions().map(|region| self.region(region)).collect();
        let flag = |on: bool, name: &str| on.then(|| name.to_owned());
        let (name, options) = match primitive {
            Primitive::Copy { .. } => ("copy".to_owned(), vec![]),
            Primitive::Fill { value, .. } => ("fill".to_owned(), vec![Some(self.expr(*value))]),
            Primitive::Gemm(gemm) => {
                let policy = (gemm.policy != WavePolicy::Square).then(|| format!("policy={:?}", gemm.policy));
                let (a, b) = (flag(gemm.transpose_a, "transpose_a"), flag(gemm.transpose_b, "transpose_b"));
                ("gemm".to_owned(), vec![a, b, policy])
            }
            Primitive::Reduce(reduce) => (
                format!("reduce_{}{}", if reduce.absolute { "abs" } else { "" }, lower(reduce.combine)),
                vec![Some(format!("dim={}", reduce.dim)), flag(reduce.accumulate, "accumulate")],
            ),
            Primitive::Scan { combine, dim, reverse, .. } => (
                format!("scan_{}", lower(combine)),
                vec![Some(format!("dim={dim}")), flag(*reverse, "reverse")],
            ),
        };
        arguments.extend(options.into_iter().flatten());
        arguments.extend(variant.map(|variant| format!("variant={}", quoted(variant))));
        format!("{name}({})", join(arguments))
    }

    fn intrinsic(&mut self, intrinsic: &Intrinsic, arguments: &[ExprId]) -> String {
        let arguments = self.list(arguments);
        match intrinsic {
            Intrinsic::Llvm(name)
                if name.starts_with("llvm.")
                    && name.split('.').all(|part| part.chars().all(is_name_character)) =>
            {
                format!("{name}({arguments})")
            }
            Intrinsic::Llvm(name) => format!("call {}({arguments})", quoted(name)),
            Intrinsic::Outlined(index) => format!("outlined_{index}({arguments})"),
            Intrinsic::Ballot => format!("ballot({arguments})"),
            Intrinsic::InvariantLoad => format!("invariant_load({arguments})"),
            Intrinsic::Fence(scope) => format!("fence({})", quoted(scope)),
            Intrinsic::Assembly { template, constraints } => {
                format!("asm {} {}({arguments})", quoted(template), quoted(constraints))
            }
        }
    }

    fn invocation(&mut self, invocation: &Invocation) -> String {
        let Invocation { name, kind, intrinsic, arguments, passing, returning, results: _ } = invocation;
        let mut text =
            format!("invoke {} {} {}", quoted(name), lower(kind), self.intrinsic(intrinsic, arguments));
        if !passing.is_empty() {
            let operands = passing.iter().map(|passing| match passing {
                Passing::Registers(numbers) => registers(numbers),
                Passing::Address(buffer, effect) => format!("{} {}", lower(effect), self.buffer(*buffer)),
            });
            text += &format!(" passing({})", join(operands));
        }
        if !returning.is_empty() {
            text += &format!(" returning({})", join(returning.iter().map(registers)));
        }
        text
    }

    /// A layout, with its shape if that is not the one of these extents.
    fn layout(&self, layout: &Layout, extents: &[ExprId]) -> String {
        let extents = extents.iter().map(|&extent| self.kernel.exprs.as_int(extent));
        if extents.eq(layout.shape.iter().map(|&extent| Some(extent.into()))) {
            layout.to_string()
        } else {
            format!("{layout} of {:?}", layout.shape)
        }
    }

    fn call(&mut self, call: &Call) -> String {
        let mut text = self.intrinsic(&call.intrinsic, &call.arguments);
        for (verb, buffers) in [("reads", &call.reads), ("writes", &call.writes)] {
            if !buffers.is_empty() {
                text += &format!(" {verb} {}", join(buffers.iter().map(|&buffer| self.buffer(buffer))));
            }
        }
        text
    }

    fn synchronization(&mut self, step: &crate::Synchronization) -> String {
        let snake = |c: char| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.to_string() };
        let name: String = format!("{:?}", step.kind).chars().map(snake).collect();
        let mut parts = vec![name[1..].to_owned()];
        parts.extend(step.barriers.map(|buffer| self.buffer(buffer)));
        parts.extend(step.operands.iter().map(|&operand| self.expr(operand)));
        if !step.guards.is_empty() {
            let guards = step
                .guards
                .iter()
                .map(|&(buffer, effect)| format!("{} {}", lower(effect), self.buffer(buffer)));
            parts.push(format!("guards=[{}]", join(guards)));
        }
        format!("sync({})", join(parts))
    }

    fn block(&mut self, block: &[Stmt]) {
        self.depth += 1;
        if block.is_empty() {
            self.line("pass");
        }
        block.iter().for_each(|stmt| self.stmt(&stmt.op));
        self.depth -= 1;
    }

    fn stmt(&mut self, op: &Op) {
        let text = match op {
            Op::Load { from, .. } => {
                let (element, mask) = self.access(from);
                element + &mask
            }
            Op::Store { to, value } => {
                let (element, mask) = self.access(to);
                format!("{element} = {}{mask}", self.expr(*value))
            }
            Op::Atomic { combine, to, value, .. } => {
                let (element, mask) = self.access(to);
                format!("atomic_{}({element}, {}){mask}", lower(combine), self.expr(*value))
            }
            Op::Shuffle { value, lane, xor, width, .. } => {
                let name = if *xor { "shuffle_xor" } else { "shuffle" };
                format!("{name}({}, width={width})", self.list(&[*value, *lane]))
            }
            Op::For { count, schedule, .. } => match (self.expr(*count), schedule) {
                (count, Schedule::Serial) => format!("range({count}):"),
                (count, Schedule::Unrolled) => format!("unrolled({count}):"),
                (count, Schedule::Pipelined(stages)) => format!("pipelined({count}, stages={stages}):"),
                (count, Schedule::Steady { unroll, unmasked }) => {
                    format!("steady({count}, unroll={unroll}{}):", if *unmasked { ", unmasked" } else { "" })
                }
            },
            Op::Parallel { extents, layout, .. } => {
                let layout = layout.as_ref().map(|layout| format!("layout={}", self.layout(layout, extents)));
                format!("parallel({}):", join(extents.iter().map(|&extent| self.expr(extent)).chain(layout)))
            }
            Op::Loop { .. } => "loop:".to_owned(),
            Op::Break => "break".to_owned(),
            Op::Continue => "continue".to_owned(),
            Op::If { condition, .. } => format!("if {}:", self.expr(*condition)),
            Op::Tile { primitive, variant } => self.primitive(op, primitive, variant.as_deref()),
            Op::Barrier { global } => (if *global { "barrier(global)" } else { "barrier()" }).to_owned(),
            Op::Scope { threads, .. } => format!("scope threads={threads}:"),
            Op::Role { threads, .. } => format!("role threads {threads:?}:"),
            Op::Sync(step) => self.synchronization(step),
            Op::Async { work: crate::Asynchronous::Load { barriers, index }, .. } => {
                format!("async load {}[{}]:", self.buffer(*barriers), self.expr(*index))
            }
            Op::Async { work, .. } => format!("async {}:", lower(work)),
            Op::Invoke(invocation) => self.invocation(invocation),
            Op::Call(call) => self.call(call),
            Op::NoBarrier { .. } => "no_barrier:".to_owned(),
            Op::WaveRole { threads, .. } => format!("wave_role threads {threads:?}:"),
            Op::FillStage { token, .. } => format!("fill_stage {}:", self.token(token)),
            Op::AsyncCopy { .. } => "async_copy:".to_owned(),
            Op::AsyncWait { pending } => format!("async_wait(pending={pending})"),
            Op::MmaWait { fragments, pending } => format!(
                "mma_wait([{}], pending={pending})",
                join(fragments.iter().map(|&buffer| self.buffer(buffer)))
            ),
            Op::Signal { signal, token } => match (signal, self.token(token)) {
                (Signal::Open(waves), token) => format!("open({token}, waves={waves})"),
                (Signal::Acquire(bytes), token) => format!("acquire({token}, bytes={bytes})"),
                (other, token) => format!("{}({token})", lower(other)),
            },
        };
        let is_implied = !matches!(op, Op::Call(_) | Op::Invoke(_));
        let results = join(op.defines().iter().map(|&var| self.definition(var, is_implied)));
        match op {
            Op::For { .. } | Op::Parallel { .. } => self.line(format_args!("for {results} in {text}")),
            _ if results.is_empty() => self.line(text),
            _ => self.line(format_args!("{results} = {text}")),
        }
        for (n, block) in op.blocks().enumerate().filter(|(n, block)| *n == 0 || !block.is_empty()) {
            if n == 1 {
                self.line("else:");
            }
            self.block(block);
        }
    }

    /// A buffer's type, and what is decided of its place.
    fn buffer_type(&mut self, id: BufferId) -> String {
        let Buffer {
            dtype,
            shape,
            strides,
            group,
            layout,
            address,
            misaligned,
            purpose: why,
            pinned,
            settled,
            name: _,
            span: _,
            space: _,
        } = &self.kernel.buffers[id];
        let mut text = format!("{dtype}[{}]", self.list(shape));
        text.extend(strides.iter().map(|strides| format!(" strides=[{}]", self.list(strides))));
        text.extend(group.iter().map(|threads| format!(" group={threads}")));
        text.extend(layout.iter().map(|layout| format!(" layout={}", self.layout(layout, shape))));
        text.extend(address.iter().map(|address| format!(" address={address}")));
        text.extend(misaligned.then_some(" misaligned"));
        text.extend(pinned.iter().map(|align| format!(" pinned={align}")));
        match settled {
            None => {}
            Some(_) if settled == layout => text += " settled",
            Some(other) => text += &format!(" settled={}", self.layout(other, shape)),
        }
        match purpose(*why) {
            _ if *why == Purpose::General => text,
            (name, None) => format!("{text} purpose={name}"),
            (name, Some(other)) => format!("{text} purpose={name}({})", self.buffer(other)),
        }
    }

    fn execution(&mut self) {
        let Execution {
            persistent,
            cluster_axis,
            workgroups_per_unit,
            starts_early,
            pads_waves,
            shared_bytes,
            matrix_instructions,
        } = &self.kernel.execution;
        let mut text = String::new();
        text.extend(persistent.then_some(" persistent"));
        text.extend(cluster_axis.map(|axis| format!(" cluster_axis={axis}")));
        text.extend(workgroups_per_unit.map(|count| format!(" workgroups_per_unit={count}")));
        text.extend(starts_early.then_some(" starts_early"));
        text.extend(pads_waves.then_some(" pads_waves"));
        text.extend((*shared_bytes > 0).then(|| format!(" shared_bytes={shared_bytes}")));
        text.extend(matrix_instructions.iter().map(|name| format!(" matrix_instruction={}", quoted(name))));
        if !text.is_empty() {
            self.line(format_args!("execution{text}"));
        }
    }

    fn tensor_map(&mut self, number: usize, map: &TensorMap) {
        let TensorMap { index, dtype, extents, strides, tile, swizzle_bytes } = map;
        let name = |index: u32| match self.kernel.parameters[index as usize] {
            Parameter::Tensor(buffer) => self.buffers[&buffer].clone(),
            Parameter::Scalar(var) | Parameter::Size(var) => self.vars[&var].clone(),
        };
        let sizes = |sizes: &[Size]| join(sizes.iter().map(|size| size.text(&name)));
        let tensor = format!("{} as {dtype}[{}] strides=[{}]", name(*index), sizes(extents), sizes(strides));
        self.line(format_args!("tensor_map({number}): {tensor} tile={tile:?} swizzle={swizzle_bytes}"));
    }

    /// Outlined code has variables of its own, even where the kernel's arena gives them the ids of a caller's.
    fn outlined(&mut self, number: usize, code: &Outlined) {
        let outer = (std::mem::take(&mut self.vars), std::mem::take(&mut self.texts));
        self.shared = uses(self.kernel, &code.body).0;
        let parameters = join(code.parameters.iter().map(|&id| match self.kernel.exprs[id] {
            Expr::Var(var) => self.definition(var, false),
            _ => self.expr(id),
        }));
        self.line(format_args!("def outlined_{number}({parameters}):"));
        self.block(&code.body);
        if !code.results.is_empty() {
            let results = join(code.results.iter().map(|&var| self.var(var)));
            self.line(format_args!("    return {results}"));
        }
        (self.vars, self.texts) = outer;
    }

    fn kernel(mut self) -> String {
        let kernel = self.kernel;
        let parameters = join(kernel.parameters.iter().map(|parameter| match *parameter {
            Parameter::Tensor(buffer) => format!("{}: {}", self.buffer(buffer), self.buffer_type(buffer)),
            Parameter::Scalar(var) => format!("{}: {}", self.var(var), kernel.exprs.vars[var].ty),
            Parameter::Size(var) => format!("{}: size {}", self.var(var), kernel.exprs.vars[var].ty),
        }));
        let (name, grid, threads) = (identifier(&kernel.name), self.list(&kernel.grid), kernel.threads);
        self.line(format_args!("kernel {name}({parameters}) grid=({grid}) threads={threads}:"));
        self.texts.retain(|_, (text, _)| text.len() <= INLINED);
        self.depth = 1;
        if let Some(count) = kernel.residency {
            self.line(format_args!("residency {count}"));
        }
        for &assumption in &kernel.assumptions {
            let text = self.expr(assumption);
            self.line(format_args!("assume {text}"));
        }
        self.execution();
        for (number, map) in kernel.tensor_maps.iter().enumerate() {
            self.tensor_map(number, map);
        }
        // Passes leave behind the code that they inline, and the buffers that they replace.
        let is_outlined =
            |stmt: &Stmt| matches!(stmt.op, Op::Call(Call { intrinsic: Intrinsic::Outlined(_), .. }));
        let outlined =
            if visit::any(&kernel.body, &mut |stmt| is_outlined(stmt)) { &kernel.outlined[..] } else { &[] };
        if outlined.len() < kernel.outlined.len() {
            self.line("has_inlined_code");
        }
        let (shared, mut used) = uses(kernel, &kernel.body);
        used.extend(outlined.iter().flat_map(|code| uses(kernel, &code.body).1));
        // A pass may set a buffer aside for a later one, which finds it by its purpose.
        let is_set_aside = |purpose: Purpose| purpose != Purpose::General && !purpose.is_temporary();
        used.extend(kernel.buffers.keys().filter(|&id| is_set_aside(kernel.buffers[id].purpose)));
        let mut pending: Vec<_> = used.iter().copied().collect();
        while let Some(buffer) = pending.pop() {
            pending.extend(purpose(kernel.buffers[buffer].purpose).1.filter(|&other| used.insert(other)));
        }
        for (id, buffer) in &kernel.buffers {
            if used.contains(&id) && !kernel.parameters.contains(&Parameter::Tensor(id)) {
                let text = format!("{} {}: {}", lower(buffer.space), self.buffer(id), self.buffer_type(id));
                self.line(text);
            }
        }
        for (number, code) in outlined.iter().enumerate() {
            self.outlined(number, code);
        }
        self.shared = shared;
        self.depth = 0;
        self.block(&kernel.body);
        self.out
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Printer::new(self).kernel())
    }
}

/// Tensors are `name%index`, since names repeat, and kernels are `@index`.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |index: u32| format!("{}%{index}", self.tensors[index as usize].name);
        let sizes = |sizes: &[Size]| join(sizes.iter().map(|size| size_text(self, size)));
        let typed = |index: u32| {
            let tensor = &self.tensors[index as usize];
            let mut text = format!("{}: {}[{}]", name(index), tensor.dtype, sizes(&tensor.shape));
            text.extend(tensor.strides.iter().map(|strides| format!(" strides=[{}]", sizes(strides))));
            text
        };
        let launch = |launch: &Launch| {
            let arguments = launch.arguments.iter().map(|operand| match *operand {
                Operand::Tensor(index) => name(index),
                Operand::Scalar(index) => self.scalars[index as usize].name.clone(),
            });
            format!("launch @{}({})", launch.kernel, join(arguments))
        };
        let parameters = self.parameters.iter().map(|parameter| match *parameter {
            host::Parameter::Tensor(index) if self.tensors[index as usize].written => {
                typed(index) + " written"
            }
            host::Parameter::Tensor(index) => typed(index),
            host::Parameter::Scalar(index) => {
                let scalar = &self.scalars[index as usize];
                format!("{}: {}", scalar.name, scalar.dtype)
            }
            host::Parameter::Weights(ref name) => format!("{name}: Params"),
        });
        writeln!(f, "def {}({}):", self.name, join(parameters))?;
        for requirement in &self.requires {
            writeln!(f, "    require {}", requirement.text)?;
        }
        for (index, tensor) in (0..).zip(&self.tensors) {
            let storage = match &tensor.storage {
                Storage::Argument | Storage::Allocated => continue,
                Storage::View { base, offset } => {
                    format!("view({}, {})", name(*base), size_text(self, offset))
                }
                Storage::Weight => "weight".to_owned(),
                Storage::Failures { .. } => "failures".to_owned(),
                Storage::Derived { launches, .. } => {
                    format!("derived({})", join(launches.iter().map(launch)))
                }
            };
            writeln!(f, "    {} = {storage}", typed(index))?;
        }
        for step in &self.steps {
            match step {
                Step::Allocate(index) => writeln!(f, "    {} = allocate", typed(*index))?,
                Step::Launch(step) => writeln!(f, "    {}", launch(step))?,
                Step::Prefetch(index) => writeln!(f, "    prefetch({})", name(*index))?,
                Step::Store { tensor, name: key } => writeln!(f, "    store({}, {key:?})", name(*tensor))?,
                Step::Release(index) => writeln!(f, "    release({})", name(*index))?,
                Step::Report { tensor, .. } => writeln!(f, "    report({})", name(*tensor))?,
            }
        }
        writeln!(f, "    {}", format!("return {}", join(self.results.iter().copied().map(name))).trim_end())
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plans = self.plans.iter().map(Plan::to_string);
        let kernels = self.kernels.iter().enumerate().map(|(index, kernel)| format!("@{index} = {kernel}"));
        f.write_str(&plans.chain(kernels).collect::<Vec<_>>().join("\n"))
    }
}
