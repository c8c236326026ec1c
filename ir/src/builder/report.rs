//! `print` and `assert` on the device, written out as stores and atomics on a [log and a failure record](crate::log).

use cranelift_entity::PrimaryMap;

use super::{Array, Builder, Place, Result, Value};
use crate::host::{Launch, Operand, Step, Storage};
use crate::log::{self, Field, Message};
use crate::{Access, Binary, Buffer, Combine, DType, Expr, ExprId, Exprs, Kernel, Op, Parameter};
use crate::{Space, Stmt};

/// A part of a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Text.
    Text(String),
    /// A number, and how many decimals to show of it.
    Value(Value, Option<u8>),
}

impl From<&str> for Piece {
    fn from(text: &str) -> Piece {
        Piece::Text(text.to_owned())
    }
}

impl From<Value> for Piece {
    fn from(value: Value) -> Piece {
        Piece::Value(value, None)
    }
}

/// The log of the kernel being built.
pub(super) struct Log {
    array: Array,
    messages: Vec<Message>,
}

impl Builder {
    fn log(&mut self) -> Result<&mut Log> {
        if self.kernel.log.is_none() {
            let shape = vec![self.exprs.i32(log::HEADER + log::CAPACITY)];
            self.step(Step::Allocate(self.plan.tensors.len() as u32))?;
            let buffer = Buffer::new("log", self.span, Space::Global, DType::U64, shape);
            let array = self.add_tensor(buffer, Storage::Allocated)?;
            self.kernel.log = Some(Log { array, messages: Vec::new() });
        }
        Ok(self.kernel.log.as_mut().expect("it has just been made"))
    }

    /// The function's failure record, and the messages of its assertions so far.
    fn failures(&mut self) -> Result<(Array, &mut log::Assertions)> {
        if self.failures.is_none() {
            let shape = vec![self.exprs.i32(log::HEADER)];
            let buffer = Buffer::new("failures", self.span, Space::Global, DType::U64, shape);
            self.failures =
                Some(self.add_tensor(buffer, Storage::Failures { assertions: Default::default() })?);
        }
        let array = self.failures.expect("it has just been made");
        let tensor = self.globals[&self.data(array).buffer].tensor;
        let Storage::Failures { assertions } = &mut self.plan.tensors[tensor as usize].storage else {
            unreachable!("it was made with this storage")
        };
        Ok((array, assertions))
    }

    /// Whether all the threads of the scope are sure to be here, with the same values.
    fn is_unanimous(&mut self, pieces: &[Piece]) -> bool {
        let mut exprs: Vec<ExprId> = Vec::new();
        for open in &self.open {
            match &open.op {
                Some(Op::Loop { .. } | Op::Parallel { .. }) => return false,
                Some(Op::For { .. }) if self.kernel.jumped > open.scope.0 => return false,
                op => exprs.extend(op.iter().flat_map(Op::exprs)),
            }
        }
        exprs.extend(pieces.iter().filter_map(|piece| match piece {
            Piece::Value(value, _) => value.id(),
            Piece::Text(_) => None,
        }));
        exprs.into_iter().all(|id| !self.facts(id).private && !self.diverges(id))
    }

    fn is_first_thread(&mut self) -> ExprId {
        let own = self.thread_in_scope();
        self.exprs.binary_int(Binary::Eq, own, 0)
    }

    /// Called at a `break` or `continue`. If threads may part here, the first can no longer speak for them all
    /// in this loop.
    pub(super) fn note_jump(&mut self) {
        if self.is_unanimous(&[]) {
            return;
        }
        self.kernel.jumped = self.tick();
        let Some(log) = self.kernel.log.as_ref().map(|log| self.data(log.array).buffer) else { return };
        let (first, always) = (self.is_first_thread(), self.exprs.bool(true));
        let innermost =
            self.open.iter().rposition(|open| matches!(open.op, Some(Op::For { .. } | Op::Loop { .. })));
        for open in &mut self.open[innermost.expect("a jump is in a loop")..] {
            for block in open.op.iter_mut().flat_map(Op::blocks_mut).chain([&mut open.body]) {
                crate::visit::walk_mut(block, &mut |stmt| {
                    let prints = |then: &[Stmt]| matches!(then.first(), Some(Stmt { op: Op::Atomic { to, .. }, .. }) if to.buffer == log);
                    if let Op::If { condition, then, .. } = &mut stmt.op
                        && *condition == first
                        && prints(then)
                        && then.iter().all(|inner| inner.span == stmt.span)
                    {
                        *condition = always;
                    }
                });
            }
        }
    }

    /// The workgroup, where there may be several, and the iteration or else the thread.
    fn speaker(&mut self, with_thread: bool) -> Vec<Vec<Piece>> {
        let mut parts = Vec::new();
        let grid = self.kernel.grid.clone();
        if grid.iter().any(|&count| self.range(count).1 > 1) {
            let mut part = Vec::new();
            for axis in 0..grid.len() as u8 {
                let index = Value::of(self.exprs.intern(Expr::Workgroup(axis), DType::I32));
                part.extend([if axis == 0 { "workgroup " } else { "," }.into(), index.into()]);
            }
            parts.push(part);
        }
        let loops = self.open.iter().filter_map(|open| open.op.as_ref());
        let vars: Vec<_> =
            loops.filter(|op| matches!(op, Op::Parallel { .. })).flat_map(Op::defines).copied().collect();
        let (threads, thread) = (self.scope_threads(), self.exprs.thread());
        if with_thread && vars.is_empty() || threads == 1 && self.thread_count() > 1 {
            parts.push(vec!["thread ".into(), Value::of(thread).into()]);
        } else if threads < self.thread_count() {
            let group = self.exprs.binary_int(Binary::Div, thread, threads);
            parts.push(vec!["group ".into(), Value::of(group).into()]);
        }
        for var in vars {
            let name = self.exprs.vars[var].name.clone();
            let index = Value::of(self.exprs.var(var));
            parts.extend((!name.is_empty()).then(|| vec![Piece::Text(format!("{name}=")), index.into()]));
        }
        parts
    }

    /// A message, of which the first `keys` pieces say who speaks, and the words of its entry. The first word is left
    /// for its number.
    fn entry(&mut self, pieces: &[Piece], keys: usize) -> Result<(Message, Vec<Value>)> {
        let mut workgroup = self.exprs.int(DType::U64, 0);
        for (axis, shift) in (0..self.kernel.grid.len() as u8).zip([0, 32, 48]) {
            let index = self.exprs.intern(Expr::Workgroup(axis), DType::I32);
            let index = self.exprs.cast(index, DType::U64);
            let index = self.exprs.binary_int(Binary::Shl, index, shift);
            workgroup = self.exprs.binary(Binary::Or, workgroup, index);
        }
        let (mut message, mut words) = (Message::default(), vec![0.into(), Value::of(workgroup)]);
        for (place, piece) in pieces.iter().enumerate() {
            match *piece {
                Piece::Text(ref text) => message.end += text,
                Piece::Value(value, decimals) => {
                    let dtype = self.dtype(value);
                    words.push(self.reinterpret(value, super::view::unsigned(dtype.bits()))?);
                    message.fields.push(Field { before: std::mem::take(&mut message.end), dtype, decimals });
                    message.keys += u32::from(place < keys);
                }
            }
        }
        if message.fields.len() > log::MAX_FIELDS as usize {
            return Err(self.error(format!("a message has at most {} run-time values", log::MAX_FIELDS)));
        }
        Ok((message, words))
    }

    /// Prints a line: once, where all threads are sure to print the same, and otherwise from each that gets here.
    pub fn print(&mut self, pieces: &[Piece]) -> Result<()> {
        self.print_ordered(pieces, 0)
    }

    fn print_ordered(&mut self, pieces: &[Piece], keys: usize) -> Result<()> {
        self.need_kernel("a `print` of run-time values")?;
        let once = self.is_unanimous(pieces);
        let mut speaker = self.speaker(!once).join(&Piece::from(", "));
        speaker.extend((!speaker.is_empty()).then(|| ": ".into()));
        let (message, mut words) = self.entry(&[&speaker, pieces].concat(), speaker.len() + keys)?;
        let Log { array: log, ref mut messages } = *self.log()?;
        words[0] = (messages.len() as u32).into();
        messages.push(message);
        if once {
            let first = self.is_first_thread();
            self.begin_if(Value::of(first))?;
        }
        let count = (words.len() as u32).into();
        let start =
            self.atomic(Combine::Sum, log, &[log::PRINTED.into()], count, true)?.expect("it is fetched");
        let start = self.cast(start, DType::I64)?;
        for (offset, word) in (log::HEADER..).zip(words) {
            let at = self.binary(Binary::Add, start, offset.into())?;
            self.store(log, &[at], word)?;
        }
        if once { self.end() } else { Ok(()) }
    }

    /// Prints a line for each element of an array or a slice, after `label`.
    pub fn print_elements(&mut self, label: &[Piece], place: &Place) -> Result<()> {
        let (part, name) = (self.part(place)?, self.name(place.array).to_owned());
        self.for_elements([&part], |builder, [indices]| {
            let mut pieces = [label, &[Piece::Text(name)]].concat();
            for (dim, &index) in indices.iter().enumerate() {
                pieces.extend([if dim == 0 { "[" } else { ", " }.into(), Value::of(index).into()]);
            }
            pieces.extend(["] = ".into(), builder.read(part.array, indices, None)?.into()]);
            builder.print_ordered(&pieces, pieces.len() - 1)
        })
    }

    /// Makes the call fail unless a condition holds. The host checks it before any launch, if it can. `text`
    /// is the condition as it was written, and `message` says more.
    pub fn assert(&mut self, condition: Value, text: &str, message: &[Piece]) -> Result<()> {
        if self.can_require(condition)? {
            return self.require(condition, text);
        }
        self.need_kernel("an assertion that the host cannot compute")?;
        let with_thread = !self.is_unanimous(&[&[condition.into()], message].concat());
        let mut pieces = vec![Piece::Text(format!("the assertion `{text}` failed"))];
        for (place, part) in self.speaker(with_thread).into_iter().enumerate() {
            pieces.push(if place == 0 { " for " } else { ", " }.into());
            pieces.extend(part);
        }
        pieces.extend((!message.is_empty()).then(|| ": ".into()));
        pieces.extend_from_slice(message);
        let (mut message, mut words) = self.entry(&pieces, 0)?;
        let path = self.sources().files.get(self.span.file as usize).map_or("", |file| &file.path);
        let place =
            |file| format!("{}\n --> {file}:{}:{}", message.end, self.span.line, self.span.column + 1);
        // The number is in the machine code, which must not depend on the script's folder.
        let number =
            Message { end: place(path.rsplit('/').next().unwrap_or(path)), ..message.clone() }.number();
        message.end = place(path);
        words[0] = Value::of(self.exprs.int(DType::U64, number));
        let (record, assertions) = self.failures()?;
        assertions.insert(number, message);

        let holds = self.expr_as(condition, DType::Bool)?;
        let fails = self.exprs.unary(crate::Unary::Not, holds);
        // Only atomics touch the record, so an assertion brings no barrier with it. The record is in the host's
        // memory, and addition is one of the few atomics that PCIe carries.
        let add = |this: &mut Self, word: u32, amount, fetch| {
            this.atomic(Combine::Sum, record, &[word.into()], amount, fetch)
        };
        self.begin_if(Value::of(fails))?;
        let earlier = add(self, log::FAILURES, 1.into(), true)?.expect("it is fetched");
        let is_first = self.binary(Binary::Eq, earlier, 0.into())?;
        self.begin_if(is_first)?;
        let mut sum = self.exprs.int(DType::U64, 0);
        for (offset, word) in (log::FAILURE..).zip(words) {
            let word = self.expr_as(word, DType::U64)?;
            sum = self.exprs.binary(Binary::Add, sum, word);
            add(self, offset, Value::of(word), false)?;
        }
        let checksum = self.exprs.binary_int(Binary::Or, sum, log::SEALED);
        add(self, log::CHECKSUM, Value::of(checksum), false)?;
        self.end().and_then(|()| self.end())
    }

    /// If the kernel that is about to be launched has a log: launches what empties it, and gives the step that
    /// reads it afterwards.
    pub(super) fn prepare_log(&mut self) -> Result<Option<Step>> {
        let Some(Log { array, messages }) = self.kernel.log.take() else { return Ok(None) };
        let buffer = self.data(array).buffer;
        let (tensor, words) = (self.globals[&buffer].tensor, log::HEADER + log::CAPACITY);
        self.plan.tensors[tensor as usize].written = true;

        let (mut exprs, mut buffers, span) = (Exprs::default(), PrimaryMap::new(), self.buffers[buffer].span);
        let buffer =
            buffers.push(Buffer::new("log", span, Space::Global, DType::U64, vec![exprs.i32(words)]));
        let to = Access { buffer, indices: vec![exprs.thread()], mask: None };
        let kernel = Kernel {
            name: "empty_log".to_owned(),
            span,
            parameters: vec![Parameter::Tensor(buffer)],
            assumptions: Vec::new(),
            grid: [exprs.i32(1); 3],
            threads: log::HEADER,
            residency: None,
            buffers,
            tensor_maps: Vec::new(),
            outlined: Vec::new(),
            execution: Default::default(),
            body: vec![Stmt { op: Op::Store { to, value: exprs.int(DType::U64, 0) }, span }],
            exprs,
        };
        let kernel = self.add_kernel(kernel);
        self.step(Step::Launch(Launch { kernel, arguments: vec![Operand::Tensor(tensor)] }))?;
        Ok(Some(Step::Report { tensor, messages }))
    }
}
