//! What a front end needs to carry a number out of a block, or from one iteration to the next: variables that vanish
//! if nothing needs them, and a way to build a loop again once it is known what the loop changes.

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::placement::PoolData;
use super::value::Origin;
use super::view::Remap;
use super::{Builder, MAX_EXPRESSION_DEPTH, Result, Scope, Value};
use crate::{Access, Block, Buffer, BufferId, DType, Expr, ExprId, Op, Space, Stmt, Var, visit};

/// A place in the kernel being built.
pub struct Mark {
    scope: Scope,
    pub(super) depth: usize,
    length: usize,
    tiles: usize,
    pub(super) revised: usize,
    statements: usize,
    grid_barriers: usize,
    filled: FxHashSet<BufferId>,
    remaps: FxHashMap<BufferId, Remap>,
    pools: Vec<PoolData>,
}

/// A variable of each thread that holds a number for the compiler.
#[derive(Clone, Copy)]
pub struct Carrier {
    kind: Kind,
    buffer: BufferId,
    /// For a Python float: the same number in `float64`.
    digits: Option<BufferId>,
}

/// What later code may take for granted of a carried number.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    dtype: DType,
    /// Whether Python would hold it as an `int` or a `float`.
    is_untyped: bool,
    grain: u32,
}

impl Builder {
    /// This place, to come back to.
    pub fn mark(&self) -> Mark {
        Mark {
            scope: self.scope(),
            depth: self.open.len(),
            length: self.open.last().map_or(0, |open| open.body.len()),
            tiles: self.tiles.len(),
            revised: self.kernel.revised.len(),
            statements: self.kernel.statements,
            grid_barriers: self.kernel.grid_barriers.len(),
            filled: self.kernel.filled.clone(),
            remaps: self.kernel.remaps.clone(),
            pools: self.pools.clone(),
        }
    }

    /// Takes back all that has been built in a kernel since a mark. False if that includes a grid barrier.
    pub fn rewind(&mut self, mark: &Mark) -> bool {
        if self.kernel.grid_barriers.len() != mark.grid_barriers || self.open.len() < mark.depth.max(1) {
            return false;
        }
        self.open.truncate(mark.depth);
        self.open[mark.depth - 1].body.truncate(mark.length);
        self.open[mark.depth - 1].realized.retain(|(_, tile, _)| (tile.0 as usize) < mark.tiles);
        (self.kernel.statements, self.pools) = (mark.statements, mark.pools.clone());
        (self.kernel.filled, self.kernel.remaps) = (mark.filled.clone(), mark.remaps.clone());
        true
    }

    /// Whether a value can be used where a mark was made.
    pub fn reaches(&mut self, value: Value, mark: &Mark) -> bool {
        value.id().is_none_or(|id| self.facts(id).scope <= mark.scope)
    }

    /// Whether a value can be used here.
    pub fn can_use(&mut self, value: Value) -> bool {
        let scope = value.id().map_or(Scope::HOST, |id| self.facts(id).scope);
        self.is_open(scope)
    }

    /// Whether each loop that has begun since a mark has at least one iteration.
    pub fn is_sure_to_run(&mut self, mark: &Mark) -> bool {
        let counts: Vec<ExprId> =
            self.open[mark.depth..].iter().filter_map(|open| open.op.as_ref()).flat_map(Op::exprs).collect();
        counts.into_iter().all(|count| self.range(count).0 >= 1)
    }

    /// A new carrier that takes a number out to the block of a mark. It holds zero where this place is not reached.
    pub fn carry_out(&mut self, name: &str, value: Value, mark: &Mark) -> Result<Carrier> {
        let kind = self.kind(&[value], None)?;
        let kind = self.kind_under(kind, mark);
        let carrier = self.carrier(name, kind, 0.into(), mark)?;
        self.set(carrier, value).map(|()| carrier)
    }

    /// A value as it is once it has been put somewhere. A narrow integer has lost its upper bits, and a long chain of
    /// operations starts afresh from a variable.
    pub fn settled(&mut self, value: Value, name: &str) -> Result<Value> {
        let is_narrow = self.dtype(value).bits() < 32 && matches!(value.origin(), Origin::Provisional(_));
        let value = if is_narrow { value.with(Origin::Typed) } else { value };
        if !self.in_kernel() || value.id().is_none_or(|id| self.facts(id).depth <= MAX_EXPRESSION_DEPTH / 2) {
            return Ok(value);
        }
        self.carry_out(name, value, &self.mark()).map(|carrier| self.get(carrier))
    }

    /// The kind that holds each of these numbers, as they are set here, and all that another kind holds.
    pub fn kind(&mut self, values: &[Value], other: Option<Kind>) -> Result<Kind> {
        let mut values = values.to_vec();
        let mut grain = other.map_or(0, |kind| kind.grain);
        values.extend(other.map(|kind| {
            let (_, any) = self.define("", kind.dtype);
            self.as_kind(any, None, kind)
        }));
        for value in &mut values {
            let Some(id) = value.id() else { continue };
            grain = num_integer::gcd(grain, self.grain_of(id));
            if value.is_count() && self.dtype(*value) == DType::I32 && self.may_wrap(id) {
                *value = Value::count(self.widen(id));
            }
        }
        let dtype = self.common_type(&values);
        self.check_signs(&values, dtype)?;
        let is_untyped = |value: &Value| value.is_count() || self.is_untyped_float(*value);
        Ok(Kind { dtype, is_untyped: values.iter().all(is_untyped) && dtype != DType::U64, grain })
    }

    /// A kind that also holds what is set under the conditions and loops that have begun since a mark.
    pub fn kind_under(&mut self, kind: Kind, mark: &Mark) -> Kind {
        kind.under(self.control_grain(mark.depth))
    }

    fn as_kind(&mut self, id: ExprId, digits: Option<ExprId>, kind: Kind) -> Value {
        Value::of(id).with(match kind.dtype {
            _ if !kind.is_untyped => Origin::Typed,
            DType::F32 => Origin::Provisional(digits.unwrap_or_else(|| self.exprs.cast(id, DType::F64))),
            _ => Origin::Count,
        })
    }

    /// A new carrier, which holds `first` from the block that a mark was made in.
    pub fn carrier(&mut self, name: &str, kind: Kind, first: Value, mark: &Mark) -> Result<Carrier> {
        let mut variable = |dtype| {
            let shape = vec![self.exprs.i32(1)];
            let buffer = self.buffers.push(Buffer::new(name, self.span, Space::Local, dtype, shape));
            self.kernel.carriers.insert(buffer);
            self.kernel.per_thread_arrays.extend((kind.grain > 0).then_some((buffer, kind.grain)));
            buffer
        };
        let buffer = variable(kind.dtype);
        let digits = (kind.is_untyped && kind.dtype == DType::F32).then(|| variable(DType::F64));
        let carrier = Carrier { kind, buffer, digits };
        self.set_at(carrier, first, mark.depth).map(|()| carrier)
    }

    /// Puts a number in a carrier.
    pub fn set(&mut self, carrier: Carrier, value: Value) -> Result<()> {
        self.set_at(carrier, value, self.open.len())
    }

    fn set_at(&mut self, carrier: Carrier, value: Value, depth: usize) -> Result<()> {
        let stores = self.stores(carrier, value)?;
        self.open[depth - 1].body.extend(stores);
        Ok(())
    }

    pub(super) fn stores(&mut self, carrier: Carrier, value: Value) -> Result<Block> {
        self.effort += 10;
        let store = |buffer| {
            let (to, value) = (self.only_element(buffer), self.expr_as(value, self.buffers[buffer].dtype)?);
            self.note_held(buffer, value);
            Ok(Stmt { op: Op::Store { to, value }, span: self.span })
        };
        std::iter::once(carrier.buffer).chain(carrier.digits).map(store).collect()
    }

    /// The number that a carrier holds here.
    pub fn get(&mut self, carrier: Carrier) -> Value {
        let mut load = |buffer| {
            let from = self.only_element(buffer);
            let (result, id) = self.loaded(&from);
            self.open
                .last_mut()
                .expect("a carrier is in a kernel")
                .body
                .push(Stmt { op: Op::Load { result, from }, span: self.span });
            id
        };
        let (id, digits) = (load(carrier.buffer), carrier.digits.map(load));
        self.as_kind(id, digits, carrier.kind)
    }

    fn only_element(&mut self, buffer: BufferId) -> Access {
        Access { buffer, indices: vec![self.exprs.i32(0)], mask: None }
    }

    /// Removes the carriers from `first` on whose numbers reach nothing else, and the branches that this leaves empty.
    pub(super) fn drop_idle_carriers(&self, body: &mut Block, first: usize) {
        let carrier = |op: &Op| {
            let buffer = op.accesses().next()?.buffer;
            (buffer.index() >= first && self.kernel.carriers.contains(&buffer)).then_some(buffer)
        };
        let (mut pending, mut stored, mut sources) =
            (Vec::new(), FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        visit::walk(body, &mut |stmt| match (&stmt.op, carrier(&stmt.op)) {
            (&Op::Load { result, .. }, Some(buffer)) => _ = sources.insert(result, buffer),
            (op, Some(buffer)) => stored.entry(buffer).or_default().extend(op.exprs()),
            (op, None) => pending.extend(op.exprs()),
        });
        if stored.is_empty() {
            return;
        }
        let (mut seen, mut used) = (FxHashSet::default(), FxHashSet::<Var>::default());
        while let Some(id) = pending.pop() {
            match &self.exprs[id] {
                _ if !seen.insert(id) => {}
                Expr::Var(var) => {
                    used.insert(*var);
                    pending.extend(
                        sources.get(var).and_then(|buffer| stored.remove(buffer)).into_iter().flatten(),
                    );
                }
                node => node.for_each(|operand| pending.push(operand)),
            }
        }
        visit::retain(body, &|op| match (op, carrier(op)) {
            (Op::Load { result, .. }, Some(_)) => used.contains(result),
            (_, Some(buffer)) => !stored.contains_key(&buffer),
            (Op::If { then, otherwise, .. }, _) => !then.is_empty() || !otherwise.is_empty(),
            _ => true,
        });
    }
}

impl Mark {
    /// The block that it is in.
    pub fn scope(&self) -> Scope {
        self.scope
    }
}

impl Kind {
    /// The type of the numbers.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub(super) fn under(self, grain: u32) -> Kind {
        Kind { grain: num_integer::gcd(self.grain, grain), ..self }
    }
}

impl Carrier {
    /// What it holds.
    pub fn kind(self) -> Kind {
        self.kind
    }
}
