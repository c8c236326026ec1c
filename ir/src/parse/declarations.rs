//! A kernel's header, and the lines that declare something rather than run.

use super::cursor::case_named;
use super::{Named, Parser, PendingPurpose, Result};
use crate::launch::TensorMap;
use crate::{Buffer, BufferId, Expr, ExprId, Layout, Outlined, Parameter, Purpose, Size, SizeOp, Space, Var};

const SIZE_OPERATORS: &[(&str, SizeOp)] = &[
    ("+", SizeOp::Add),
    ("-", SizeOp::Sub),
    ("*", SizeOp::Mul),
    ("//", SizeOp::Div),
    ("%", SizeOp::Mod),
    ("==", SizeOp::Eq),
    ("<", SizeOp::Lt),
];

impl Parser<'_> {
    /// `kernel name(parameters) grid=(x, y, z) threads=n`. The grid, or its last extents, may be left out if they are 1.
    pub(super) fn header(&mut self) -> Result<()> {
        // In the text of a whole unit, each kernel has a number.
        if self.at.eat("@") {
            self.at.count::<u32>()?;
            self.at.expect("=")?;
        }
        self.at.expect("kernel")?;
        self.kernel.name = self.at.name()?.to_owned();
        self.at.expect("(")?;
        // A tensor's shape may use scalars that come after it, so those are read first.
        let start = self.at;
        let mut scalars = self.list(")", Self::scalar_parameter)?.into_iter();
        self.at = start;
        self.kernel.parameters = self.list(")", |parser| match scalars.next().flatten() {
            Some(scalar) => {
                parser.at.skip_item();
                Ok(scalar)
            }
            None => parser.declare_buffer(Space::Global).map(Parameter::Tensor),
        })?;
        let place = self.at;
        if self.at.eat("grid") {
            self.at.expect("= (")?;
            let extents = self.list(")", Self::expr)?;
            let axes = self.kernel.grid.get_mut(..extents.len());
            axes.ok_or_else(|| place.error("a grid has at most three extents"))?.copy_from_slice(&extents);
        }
        self.at.expect("threads")?;
        self.kernel.threads = self.at.setting()?;
        Ok(())
    }

    /// Reads a scalar parameter, or passes over a tensor.
    fn scalar_parameter(&mut self) -> Result<Option<Parameter>> {
        let place = self.at;
        self.at.name()?;
        self.at.expect(":")?;
        let is_size = self.at.eat("size");
        let dtype = self.at.dtype()?;
        if self.at.sees("[") {
            self.at.skip_item();
            return Ok(None);
        }
        let var = self.define(place, dtype.into())?;
        Ok(Some(if is_size { Parameter::Size(var) } else { Parameter::Scalar(var) }))
    }

    /// Reads a declaration, if the line is one.
    pub(super) fn declaration(&mut self) -> Result<bool> {
        let start = self.at;
        self.at = start.after_word();
        match start.peek() {
            "pass" => {}
            "residency" => self.kernel.residency = Some(self.at.count()?),
            "assume" => self.expr().map(|condition| self.kernel.assumptions.push(condition))?,
            "execution" => self.execution()?,
            "tensor_map" => self.tensor_map()?,
            "has_inlined_code" => self.kernel.outlined.push(Outlined::default()),
            "def" => self.outlined(start.column())?,
            "return" if self.returned.is_some() => self.returned = Some(self.several(Self::variable)?),
            word if let Some(space) = case_named(word) => _ = self.declare_buffer(space)?,
            _ => {
                self.at = start;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `name: dtype[shape]`, and what is decided of its place.
    fn declare_buffer(&mut self, space: Space) -> Result<BufferId> {
        let place = self.at;
        let name = self.at.name()?;
        self.at.expect(":")?;
        let dtype = self.at.dtype()?;
        self.at.expect("[")?;
        let mut buffer = Buffer::new(name, place.span(), space, dtype, self.list("]", Self::expr)?);
        let id = self.kernel.buffers.next_key();
        while !self.at.peek().is_empty() {
            let attribute = self.at;
            match self.at.name()? {
                "strides" => {
                    self.at.expect("= [")?;
                    buffer.strides = Some(self.list("]", Self::expr)?);
                }
                "group" => buffer.group = Some(self.at.setting()?),
                "layout" => buffer.layout = Some(self.layout(&buffer.shape)?),
                "address" => buffer.address = Some(self.at.setting()?),
                "misaligned" => buffer.misaligned = true,
                "pinned" => buffer.pinned = Some(self.at.setting()?),
                "settled" if self.at.sees("=") => buffer.settled = Some(self.layout(&buffer.shape)?),
                "settled" => buffer.settled = buffer.layout.clone(),
                "purpose" => buffer.purpose = self.purpose(id)?,
                other => return Err(attribute.error(format!("a buffer has no attribute `{other}`"))),
            }
        }
        self.kernel.buffers.push(buffer);
        self.bind(place, Named::Buffer(id))?;
        Ok(id)
    }

    fn purpose(&mut self, buffer: BufferId) -> Result<Purpose> {
        self.at.expect("=")?;
        let place = self.at;
        let purpose = match self.at.name()? {
            "named_barriers" => return Ok(Purpose::NamedBarriers),
            "temporary" => return Ok(Purpose::Temporary),
            "transposed" => return Ok(Purpose::Transposed),
            "spilled" => return Ok(Purpose::Spilled),
            "stages" => return Ok(Purpose::Stages),
            "exchange" => return Ok(Purpose::Exchange),
            "partial" => return Ok(Purpose::Partial),
            "live_range" => return Ok(Purpose::LiveRange),
            "store_source" => return Ok(Purpose::StoreSource),
            "store_slots" => return Ok(Purpose::StoreSlots),
            "conversion" => Purpose::Conversion,
            "mirror" => Purpose::Mirror,
            "ring_stages" => Purpose::RingStages,
            "tokens" => Purpose::Tokens,
            "commit_barriers" => Purpose::CommitBarriers,
            _ => return Err(place.expected("a purpose")),
        };
        self.at.expect("(")?;
        self.purposes.push(PendingPurpose { buffer, purpose, other: self.at });
        self.at.name()?;
        self.at.expect(")")?;
        Ok(Purpose::General)
    }

    pub(super) fn constant_shape(&self, extents: &[ExprId]) -> Option<Vec<u32>> {
        extents.iter().map(|&extent| self.kernel.exprs.as_int(extent)?.try_into().ok()).collect()
    }

    /// `= layout`, which has the shape of these extents unless `of [shape]` follows.
    pub(super) fn layout(&mut self, extents: &[ExprId]) -> Result<Layout> {
        self.at.expect("=")?;
        let start = self.at;
        self.at.expect("[")?;
        self.at.take_while(|c| c != ']');
        self.at.expect("]")?;
        while ["replicas", "offset", "xor"].into_iter().any(|clause| self.at.eat(clause)) {
            self.at.take_while(|c| c != ')');
            self.at.expect(")")?;
        }
        let text = &start.rest[..start.rest.len() - self.at.rest.len()];
        let shape = if self.at.eat("of") { Some(self.counts()?) } else { self.constant_shape(extents) };
        let shape = shape.ok_or_else(|| start.error("a layout needs a constant shape"))?;
        Layout::read(text, &shape, true)
            .map_err(|fault| start.error(format!("this layout is wrong: {fault}")))
    }

    fn counts(&mut self) -> Result<Vec<u32>> {
        self.at.expect("[")?;
        self.list("]", |parser| parser.at.count())
    }

    fn execution(&mut self) -> Result<()> {
        let execution = &mut self.kernel.execution;
        while !self.at.is_at_end() {
            let place = self.at;
            match self.at.name()? {
                "persistent" => execution.persistent = true,
                "cluster_axis" => execution.cluster_axis = Some(self.at.setting()?),
                "workgroups_per_unit" => execution.workgroups_per_unit = Some(self.at.setting()?),
                "starts_early" => execution.starts_early = true,
                "pads_waves" => execution.pads_waves = true,
                "shared_bytes" => execution.shared_bytes = self.at.setting()?,
                "matrix_instruction" => {
                    self.at.expect("=")?;
                    execution.matrix_instructions.push(self.at.string()?);
                }
                other => return Err(place.error(format!("`execution` has no setting `{other}`"))),
            }
        }
        Ok(())
    }

    /// `(number): tensor as dtype[extents] strides=[bytes] tile=[extents] swizzle=bytes`
    fn tensor_map(&mut self) -> Result<()> {
        self.at.expect(&format!("( {} ) :", self.kernel.tensor_maps.len()))?;
        let tensor = self.next_buffer().map(Parameter::Tensor);
        let index = self.kernel.parameters.iter().position(|&parameter| Some(parameter) == tensor);
        let index = self.at.word("a tensor parameter", |_| index)? as u32;
        self.at.expect("as")?;
        let dtype = self.at.dtype()?;
        self.at.expect("[")?;
        let extents = self.list("]", Self::size)?;
        self.at.expect("strides = [")?;
        let strides = self.list("]", Self::size)?;
        self.at.expect("tile =")?;
        let tile = self.counts()?;
        self.at.expect("swizzle")?;
        let swizzle_bytes = self.at.setting()?;
        self.kernel.tensor_maps.push(TensorMap { index, dtype, extents, strides, tile, swizzle_bytes });
        Ok(())
    }

    /// An integer that the host computes. It has no types, and each inner operation is in brackets.
    fn size(&mut self) -> Result<Size> {
        let a = self.nested(Self::size_operand)?;
        match SIZE_OPERATORS.iter().find(|(sign, _)| self.at.eat(sign)) {
            Some(&(_, op)) => Ok(Size::op(op, a, self.nested(Self::size_operand)?)),
            None => Ok(a),
        }
    }

    fn size_operand(&mut self) -> Result<Size> {
        let place = self.at;
        if let Some(text) = self.at.literal() {
            return text.parse().map(Size::Const).map_err(|_| place.expected("an integer"));
        }
        if !place.after_word().sees("(") {
            let var = self.variable()?;
            let index = self.kernel.parameter_index(var);
            return index.map(Size::Var).ok_or_else(|| place.expected("a scalar parameter"));
        }
        self.at = place.after_word();
        self.at.expect("(")?;
        match (place.peek(), &self.list(")", Self::size)?[..]) {
            ("", [a]) => Ok(a.clone()),
            ("min", [a, b]) => Ok(Size::op(SizeOp::Min, a.clone(), b.clone())),
            ("max", [a, b]) => Ok(Size::op(SizeOp::Max, a.clone(), b.clone())),
            _ => Err(place.expected("a size")),
        }
    }

    fn variable(&mut self) -> Result<Var> {
        self.at.word("a variable", |word| match self.names.get(word)? {
            (Named::Value(id), _) if let Expr::Var(var) = self.kernel.exprs[*id] => Some(var),
            _ => None,
        })
    }

    /// `outlined_N(parameters):` and its block. A parameter is a new variable with its type, or an index such as `thread`.
    fn outlined(&mut self, column: usize) -> Result<()> {
        if self.depth > 1 {
            return Err(self.at.error("outlined code cannot be inside another block"));
        }
        self.at.expect(&format!("outlined_{} (", self.kernel.outlined.len()))?;
        let before = self.defined.len();
        let parameters = self.list(")", |parser| {
            let place = parser.at;
            if !place.after_word().sees(":") {
                return parser.expr();
            }
            parser.at = place.after_word();
            parser.at.expect(":")?;
            let ty = parser.at.ty()?;
            parser.define(place, ty).map(|var| parser.kernel.exprs.var(var))
        })?;
        self.returned = Some(Vec::new());
        let body = self.block(column)?;
        self.close(before);
        let results = self.returned.take().unwrap_or_default();
        self.kernel.outlined.push(Outlined { parameters, body, results });
        Ok(())
    }
}
