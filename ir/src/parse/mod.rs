//! Reads a kernel's text back: what [`Kernel`] displays, or the same written by hand.
//!
//! ```
//! use wavetile_ir::{Stage, parse};
//!
//! let text = "
//! kernel scale(x: float32[n], n: size int32) grid=((n + 63) // 64) threads=64:
//!     for i in parallel(64):
//!         place = workgroup.x * 64 + i    ## only a name for the expression
//!         old = x[place]                  ## a load is a statement
//!         x[place] = old * 2.0
//! ";
//! let kernel = parse::kernel(text, Stage::Tile).unwrap();
//! assert!(kernel.to_string().contains("x[workgroup.x * 64 + i] = old * 2.0"));
//! ```
//!
//! Nothing is folded or promoted: `1` is an `int32`, `1L` an `int64` and `1.0` a `float32`, and other constants are
//! written as `float16(1.0)`. Spans point into the text, as file 0.

mod cursor;
mod declarations;
mod exprs;
mod stmts;
#[cfg(test)]
mod tests;

use cursor::Cursor;
use rustc_hash::FxHashMap;

use crate::verify::MAX_NESTING;
use crate::{Block, BufferId, Diagnostic, ExprId, Exprs, Kernel, Purpose, Stage, Stmt, Type, Var, verify};

type Result<T> = std::result::Result<T, Diagnostic>;

/// The words that cannot be names.
pub(crate) const RESERVED: &[&str] = &[
    "False",
    "NaN",
    "True",
    "asm",
    "call",
    "else",
    "if",
    "in",
    "inf",
    "invoke",
    "layout",
    "llvm",
    "thread",
    "transpose_a",
    "transpose_b",
    "where",
    "workgroup",
];

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Reads one kernel, and verifies it for this stage.
pub fn kernel(text: &str, stage: Stage) -> Result<Kernel> {
    let lines = (1..).zip(text.lines()).map(|(number, line)| Cursor::new(number, line));
    let mut lines: Vec<_> = lines.filter(|line| !line.is_at_end()).collect();
    lines.reverse();
    let at = lines.pop().unwrap_or(Cursor::new(1, ""));
    let mut exprs = Exprs::default();
    let kernel = Kernel {
        name: String::new(),
        span: at.span(),
        parameters: Vec::new(),
        assumptions: Vec::new(),
        grid: [exprs.i32(1); 3],
        threads: 0,
        residency: None,
        exprs,
        buffers: Default::default(),
        tensor_maps: Vec::new(),
        body: Block::new(),
        outlined: Vec::new(),
        execution: Default::default(),
    };
    let mut parser = Parser {
        kernel,
        at,
        lines,
        names: FxHashMap::default(),
        defined: Vec::new(),
        purposes: Vec::new(),
        returned: None,
        depth: 0,
    };
    parser.whole()?;
    verify::kernel(&parser.kernel, stage)?;
    Ok(parser.kernel)
}

/// What a name stands for.
#[derive(Clone, Copy)]
enum Named {
    Value(ExprId),
    Buffer(BufferId),
}

/// A purpose that names another buffer, which may be declared later.
struct PendingPurpose<'t> {
    buffer: BufferId,
    purpose: fn(BufferId) -> Purpose,
    other: Cursor<'t>,
}

struct Parser<'t> {
    kernel: Kernel,
    at: Cursor<'t>,
    /// The lines that are still to be read, the next one last.
    lines: Vec<Cursor<'t>>,
    /// What each name stands for, and whether the block that defined it is still open. After that the name may be
    /// defined again; until it is, the verifier decides whether what it stands for can be used.
    names: FxHashMap<&'t str, (Named, bool)>,
    /// The values that the open blocks have named.
    defined: Vec<&'t str>,
    purposes: Vec<PendingPurpose<'t>>,
    /// Inside outlined code, its results.
    returned: Option<Vec<Var>>,
    /// How many blocks and expressions are open.
    depth: usize,
}

impl<'t> Parser<'t> {
    fn whole(&mut self) -> Result<()> {
        let column = self.at.column();
        self.header()?;
        self.kernel.body = self.block(column)?;
        if let Some(line) = self.lines.last() {
            return Err(line.error("this line is outside the kernel"));
        }
        for PendingPurpose { buffer, purpose, other } in std::mem::take(&mut self.purposes) {
            self.at = other;
            self.kernel.buffers[buffer].purpose = purpose(self.buffer()?);
        }
        Ok(())
    }

    /// Reads something that may hold more of its kind. The limit keeps the stack small.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // A block may be as deep as the verifier allows, and still hold any expression that is printed.
        const LIMIT: usize = MAX_NESTING + 128;
        if self.depth == LIMIT {
            return Err(self.at.error(format!("blocks and expressions nest more than {LIMIT} deep")));
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    /// Reads the colon that ends a line which starts at this column, and the lines that are indented under it.
    fn block(&mut self, outer: usize) -> Result<Block> {
        self.at.expect(":")?;
        self.at.expect_end()?;
        let column = self.lines.last().map(Cursor::column).filter(|&column| column > outer);
        let column = column.ok_or_else(|| self.at.error("an indented block must follow, if only `pass`"))?;
        let before = self.defined.len();
        let mut block = Block::new();
        while let Some(line) = self.lines.pop_if(|line| line.column() > outer) {
            if line.column() != column {
                return Err(line.error("this line is not indented like those before it"));
            }
            self.at = line;
            block.extend(self.nested(Self::line)?.map(|op| Stmt { op, span: line.span() }));
            self.at.expect_end()?;
        }
        self.close(before);
        Ok(block)
    }

    /// Frees the names that were defined since there were `count`.
    fn close(&mut self, count: usize) {
        for name in self.defined.drain(count..) {
            self.names.entry(name).and_modify(|(_, is_open)| *is_open = false);
        }
    }

    /// Reads items with commas between them, up to and past a closing bracket.
    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.at.eat(close) {
            items.push(item(self)?);
            if !self.at.eat(",") && !self.at.sees(close) {
                return Err(self.at.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// Reads one item or more, with commas between them.
    fn several<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.at.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Gives a meaning to the name that stands at `place`.
    fn bind(&mut self, place: Cursor<'t>, named: Named) -> Result<()> {
        let name = { place }.name()?;
        if RESERVED.contains(&name) {
            return Err(place.error(format!("`{name}` is a reserved word")));
        }
        if let Some((_, true)) = self.names.insert(name, (named, true)) {
            return Err(place.error(format!("`{name}` is defined already")));
        }
        self.defined.extend(matches!(named, Named::Value(_)).then_some(name));
        Ok(())
    }

    /// Makes a variable with the name that stands at `place`.
    fn define(&mut self, place: Cursor<'t>, ty: Type) -> Result<Var> {
        let (var, value) = self.kernel.exprs.define(place.peek(), ty);
        self.bind(place, Named::Value(value))?;
        Ok(var)
    }

    fn next_buffer(&self) -> Option<BufferId> {
        if let Some(&(Named::Buffer(buffer), _)) = self.names.get(self.at.peek()) {
            Some(buffer)
        } else {
            None
        }
    }

    fn buffer(&mut self) -> Result<BufferId> {
        let buffer = self.next_buffer();
        self.at.word("a buffer that has been declared", |_| buffer)
    }
}
