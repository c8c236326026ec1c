//! Execution scopes: blocks that each group of a workgroup's threads runs as if it were a workgroup.

use super::{Array, Builder, Result, Value};
use crate::{Binary, Block, ExprId, Op};

impl Builder {
    /// How many threads work together here.
    pub fn scope_threads(&self) -> u32 {
        let size = |open: &super::Open| match open.op {
            Some(Op::Scope { threads, .. }) => Some(threads),
            _ => None,
        };
        self.open.iter().rev().find_map(size).unwrap_or(self.thread_count())
    }

    /// Whether a scope that is smaller than the workgroup is open.
    pub(super) fn in_scope(&self) -> bool {
        self.scope_threads() < self.thread_count()
    }

    /// The thread's index among those that work together here.
    pub(super) fn thread_in_scope(&mut self) -> ExprId {
        let (thread, threads) = (self.exprs.thread(), self.scope_threads());
        if self.in_scope() { self.exprs.binary_int(Binary::Mod, thread, threads) } else { thread }
    }

    /// Begins a block that each group of this many consecutive threads runs by itself, and gives the group's
    /// index in the scope around it.
    pub fn begin_scope(&mut self, threads: u32) -> Result<Value> {
        self.need_workgroup("an execution scope")?;
        let around = self.scope_threads();
        if threads == 0 || !around.is_multiple_of(threads) {
            return Err(
                self.error(format!("the {around} threads here cannot be cut into groups of {threads}"))
            );
        }
        let thread = self.exprs.thread();
        let mut group = self.exprs.binary_int(Binary::Div, thread, threads);
        if self.in_scope() || threads == around {
            group = self.exprs.binary_int(Binary::Mod, group, around / threads);
        }
        self.begin(Some(Op::Scope { threads, body: Block::new() }))?;
        Ok(Value::count(group))
    }

    /// The threads that have one copy of a shared tile or a fragment between them.
    pub(super) fn holders(&self, array: Array) -> u32 {
        self.buffers[self.data(array).buffer].group.unwrap_or(self.thread_count())
    }

    /// Refuses a tile of which the threads here have several copies.
    pub(super) fn check_scope(&self, array: Array) -> Result<()> {
        let (holders, threads) = (self.holders(array), self.scope_threads());
        if holders.is_multiple_of(threads) {
            return Ok(());
        }
        let name = self.name(array);
        Err(self
            .error(format!(
                "each group of {holders} threads has its own `{name}`, and here {threads} work together"
            ))
            .label(self.buffers[self.data(array).buffer].span, "allocated here")
            .help("use it in a scope like the one that allocated it, or copy it to a tile of the workgroup"))
    }
}
