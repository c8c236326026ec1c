//! The IR as text, for people and for snapshots. Nothing reads it back.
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

use crate::bind::{size_text, tuple};
use crate::host::{self, Launch, Operand, Plan, Step, Storage};
use crate::{
    Access, Binary, BufferId, Call, DType, Expr, ExprId, Intrinsic, Kernel, Op, Parameter, Primitive, Region,
    Schedule, Signal, Size, Stmt, Token, Type, Unary, Unit, Var, WavePolicy, number, visit,
};

/// The longest text that is repeated at each use, and the longest that is inlined at all.
const REPEATED: usize = 28;
const INLINED: usize = 90;

/// How tightly an expression's outermost operator binds, as in Python.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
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
        DType::F32 => format!("{:?}", float() as f32),
        _ if dtype.is_float() => format!("{dtype}({:?})", float()),
        _ => format!("{dtype}({})", int()),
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
    /// How many times each name has been asked for.
    names: FxHashMap<String, u32>,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel) -> Printer<'a> {
        let mut pending = Vec::new();
        visit::walk(&kernel.body, &mut |stmt| pending.extend(stmt.op.exprs()));
        let (mut seen, mut shared) = (FxHashSet::default(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                kernel.exprs[id].for_each(|operand| pending.push(operand));
            } else {
                shared.insert(id);
            }
        }
        let (texts, vars, buffers, names) = Default::default();
        Printer { kernel, out: String::new(), depth: 0, shared, texts, vars, buffers, names }
    }

    fn line(&mut self, text: impl fmt::Display) {
        writeln!(self.out, "{:1$}{text}", "", self.depth * 4).expect("a string takes any text");
    }

    /// `name` with a suffix if it is taken; for an empty one, `prefix` with a number.
    fn fresh(&mut self, name: &str, prefix: &str) -> String {
        let count = self.names.entry(if name.is_empty() { format!("{prefix} ") } else { name.to_owned() });
        let count = count.and_modify(|count| *count += 1).or_default();
        let text = match (name, *count) {
            ("", count) => format!("{prefix}{count}"),
            (_, 0) => return name.to_owned(),
            (_, count) => format!("{name}_{count}"),
        };
        self.fresh(&text, prefix)
    }

    fn var(&mut self, var: Var) -> String {
        if !self.vars.contains_key(&var) {
            let name = self.fresh(&self.kernel.exprs.vars[var].name, "v");
            self.vars.insert(var, name);
        }
        self.vars[&var].clone()
    }

    /// A variable where it is defined, with its type if that is a vector.
    fn definition(&mut self, var: Var) -> String {
        let (name, ty) = (self.var(var), self.kernel.exprs.vars[var].ty);
        if ty.length == 1 { name } else { format!("{name}: {ty}") }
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
                let longest = if self.shared.contains(&id) && self.depth > 0 { REPEATED } else { INLINED };
                if text.len() > longest && !is_leaf {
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
        let atom = match exprs[id] {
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
        arguments.extend(variant.map(|variant| format!("variant={variant:?}")));
        format!("{name}({})", join(arguments))
    }

    fn call(&mut self, call: &Call) -> String {
        let mut text = match &call.intrinsic {
            Intrinsic::Llvm(name) => format!("{name}({})", self.list(&call.arguments)),
            Intrinsic::Outlined(index) => format!("outlined_{index}({})", self.list(&call.arguments)),
            Intrinsic::Fence(scope) => format!("fence({scope:?})"),
            Intrinsic::Assembly { template, .. } => {
                format!("asm {template:?}({})", self.list(&call.arguments))
            }
        };
        for (verb, buffers) in [("reads", &call.reads), ("writes", &call.writes)] {
            if !buffers.is_empty() {
                text += &format!(" {verb} {}", join(buffers.iter().map(|&buffer| self.buffer(buffer))));
            }
        }
        text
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
                let layout = layout.as_ref().map_or(String::new(), |layout| format!(", layout={layout}"));
                format!("parallel({}{layout}):", self.list(extents))
            }
            Op::Loop { .. } => "loop:".to_owned(),
            Op::Break => "break".to_owned(),
            Op::Continue => "continue".to_owned(),
            Op::If { condition, .. } => format!("if {}:", self.expr(*condition)),
            Op::Tile { primitive, variant } => self.primitive(op, primitive, variant.as_deref()),
            Op::Barrier { global } => (if *global { "barrier(global)" } else { "barrier()" }).to_owned(),
            Op::Scope { threads, .. } => format!("scope threads={threads}:"),
            Op::Invoke(invocation) => {
                let mut text = format!("{}({})", invocation.name, self.list(&invocation.arguments));
                for (buffer, effect) in op.effects() {
                    text += &format!(" {}s {}", lower(effect), self.buffer(buffer));
                }
                text
            }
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
        let results = join(op.defines().iter().map(|&var| self.definition(var)));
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
        let buffer = &self.kernel.buffers[id];
        let mut text = format!("{}[{}]", buffer.dtype, self.list(&buffer.shape));
        text.extend(buffer.strides.iter().map(|strides| format!(" strides=[{}]", self.list(strides))));
        text.extend(buffer.group.iter().map(|threads| format!(" group={threads}")));
        text.extend(buffer.layout.iter().map(|layout| format!(" layout={layout}")));
        text.extend(buffer.address.iter().map(|address| format!(" address={address}")));
        text
    }

    fn kernel(mut self) -> String {
        let kernel = self.kernel;
        let parameters = join(kernel.parameters.iter().map(|parameter| match *parameter {
            Parameter::Tensor(buffer) => format!("{}: {}", self.buffer(buffer), self.buffer_type(buffer)),
            Parameter::Scalar(var) => format!("{}: {}", self.var(var), kernel.exprs.vars[var].ty),
            Parameter::Size(var) => format!("{}: size {}", self.var(var), kernel.exprs.vars[var].ty),
        }));
        let (name, grid, threads) = (&kernel.name, self.list(&kernel.grid), kernel.threads);
        self.line(format_args!("kernel {name}({parameters}) grid=({grid}) threads={threads}:"));
        self.depth = 1;
        if let Some(count) = kernel.residency {
            self.line(format_args!("residency {count}"));
        }
        for &assumption in &kernel.assumptions {
            let text = self.expr(assumption);
            self.line(format_args!("assume {text}"));
        }
        for (index, map) in kernel.tensor_maps.iter().enumerate() {
            let (of, tile, swizzle) = (map.index, tuple(&map.tile), map.swizzle_bytes);
            self.line(format_args!("tensor_map({index}): parameter {of} tile={tile} swizzle={swizzle}"));
        }
        // Passes leave behind the buffers that they replace.
        let used: FxHashSet<BufferId> = visit::effects(&kernel.body).iter().map(|(id, _)| *id).collect();
        for (id, buffer) in &kernel.buffers {
            if used.contains(&id) && !kernel.parameters.contains(&Parameter::Tensor(id)) {
                let text = format!("{} {}: {}", lower(buffer.space), self.buffer(id), self.buffer_type(id));
                self.line(text);
            }
        }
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
