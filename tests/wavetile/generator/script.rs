//! Writes a random, valid script.
//!
//! Every number in it is an integer, so no order of summation can change a result. A *small* tile holds numbers
//! from -7 to 7, which every type here keeps, or rounds to another such. A *wide* tile is `float32` or `int32`, and only ever gains
//! small numbers or their products, so it stays far below 2²⁴.

use fastrand::Rng;

const SMALL: &[&str] = &[
    "float16",
    "float16",
    "float16",
    "bfloat16",
    "float32",
    "float32",
    "int8",
    "int16",
    "int32",
    "int64",
    "float64",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "int4",
    "float4_e2m1fn",
];
const WIDE: &[&str] = &["float32", "float32", "int32"];
/// Types that do not keep a small number, so are only in tensors whose values go no further as they are.
const OTHER: &[&str] = &["bool", "uint4", "uint8", "uint16", "uint32", "uint64"];
const MULTIPLIED: &[&str] =
    &["float16", "float16", "float16", "bfloat16", "float32", "int8", "float8_e4m3fnuz", "float8_e4m3fn"];
const EVEN_EXTENTS: &[u32] = &[8, 16, 16, 32, 32, 64, 128];
const ODD_EXTENTS: &[u32] = &[1, 2, 3, 5, 8, 12, 17, 24, 33, 40, 48, 72, 96];
const THREADS: &[u32] = &[32, 64, 96, 128, 128, 128, 192, 256, 256, 512];

/// What the shared tiles may take in all, which leaves room for stages and scratch.
const SHARED_BYTES: u32 = 24 << 10;
/// The elements of a tile for each thread. LLVM's time grows faster than these do, so most kernels have few.
const LOADS: &[(u32, f64)] = &[(32, 0.01), (8, 0.1), (4, 0.4), (2, 1.0)];

#[derive(Clone)]
struct Tile {
    name: String,
    shape: Vec<u32>,
    dtype: &'static str,
    is_shared: bool,
    is_wide: bool,
    /// How many threads have it between them.
    threads: u32,
    allocation: String,
}

/// What a statement asks of a tile; `None` is anything.
#[derive(Clone, Copy)]
struct Want<'a> {
    shape: &'a [u32],
    dtype: Option<&'static str>,
    is_shared: Option<bool>,
    is_wide: bool,
}

fn small(shape: &[u32]) -> Want<'_> {
    Want { shape, dtype: None, is_shared: None, is_wide: false }
}

fn wide(shape: &[u32]) -> Want<'_> {
    Want { is_wide: true, ..small(shape) }
}

impl Want<'_> {
    fn is_met_by(&self, tile: &Tile) -> bool {
        (tile.shape == self.shape && tile.is_wide == self.is_wide)
            && self.dtype.is_none_or(|dtype| dtype == tile.dtype)
            && self.is_shared.is_none_or(|is_shared| is_shared == tile.is_shared)
    }
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn python(flag: bool) -> &'static str {
    if flag { "True" } else { "False" }
}

struct Writer {
    rng: Rng,
    /// The few extents that all tiles are made of, so that shapes often meet.
    extents: Vec<u32>,
    workgroups: u32,
    /// The threads of the workgroup, and those that work together here.
    all_threads: u32,
    threads: u32,
    /// The most elements of a tile for each of them.
    load: u32,
    parameters: Vec<String>,
    /// The values of the dynamic sizes and scalar parameters.
    values: Vec<String>,
    tiles: Vec<Tile>,
    /// The names of the tiles that hold values here.
    defined: Vec<String>,
    shared_bytes: u32,
    /// The indices of the enclosing loops.
    loops: Vec<String>,
    depth: usize,
    body: Vec<String>,
}

/// The script for a seed.
pub fn generate(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let oddness = [0.0, 0.3, 0.8][rng.usize(..3)];
    let extent = |_| {
        let extents = if rng.f64() < oddness { ODD_EXTENTS } else { EVEN_EXTENTS };
        extents[rng.usize(..extents.len())]
    };
    let (extents, workgroups) = ((0..3).map(extent).collect(), rng.u32(1..4));
    let threads = THREADS[rng.usize(..THREADS.len())];
    let (load, _) = *LOADS.iter().find(|(_, chance)| rng.f64() < *chance).unwrap();
    let (parameters, values, tiles, defined, loops, body) = Default::default();
    let mut writer = Writer {
        rng,
        extents,
        workgroups,
        all_threads: threads,
        threads,
        load,
        parameters,
        values,
        tiles,
        defined,
        shared_bytes: 0,
        loops,
        depth: 0,
        body,
    };
    writer.statements(5);
    writer.store_all();
    let Writer { parameters, values, tiles, body, .. } = writer;
    let mut text = format!(
        "# case main: | {}\nimport wavetile.language as T\n\n\n@T.jit\ndef main(\n",
        values.join(" ")
    );
    text.extend(parameters.iter().map(|parameter| format!("    {parameter},\n")));
    text += &format!("):\n    with T.Kernel({workgroups}, threads={threads}) as bx:\n");
    for Tile { name, threads: own, allocation, .. } in tiles {
        let scope = if own == threads { String::new() } else { format!("with T.scope({own}): ") };
        text += &format!("        {scope}{name} = {allocation}\n");
    }
    text + &body.concat()
}

impl Writer {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    fn line(&mut self, text: String) {
        self.body.push(format!("{}{text}\n", "    ".repeat(self.depth + 2)));
    }

    fn extent(&mut self) -> u32 {
        self.extents[self.rng.usize(..self.extents.len())]
    }

    /// Often the shape of a tile that there is.
    fn shape(&mut self) -> Vec<u32> {
        let mut shape = match self.rng.u32(..25) {
            10.. if !self.tiles.is_empty() => self.pick(&self.tiles.clone()).shape,
            0 => vec![self.extent()],
            1 => vec![self.rng.u32(1..4), self.extent(), self.extent()],
            _ => vec![self.extent(), self.extent()],
        };
        while shape.iter().product::<u32>() > self.most() {
            *shape.iter_mut().max().unwrap() /= 2;
        }
        shape
    }

    /// The most elements of a tile here.
    fn most(&self) -> u32 {
        (self.threads * self.load).clamp(8, 4096)
    }

    /// Extents that are cut down until no two of them make a tile too large.
    fn sides<const N: usize>(&mut self, slack: u32) -> [u32; N] {
        let mut sides = [(); N].map(|()| self.extent());
        while (0..N).any(|n| sides[n] * sides[(n + 1) % N] > slack * self.most()) {
            *sides.iter_mut().max().unwrap() /= 2;
        }
        sides
    }

    /// The text of some layout for a tile.
    fn layout(&mut self, shape: &[u32], dtype: &str, is_shared: bool) -> String {
        let mut dims: Vec<Vec<String>> = vec![Vec::new(); shape.len()];
        let (mut order, mut stride, mut rest) = (Vec::from_iter(0..shape.len()), 1, shape.to_vec());
        self.rng.shuffle(&mut order);
        let mut tail = String::new();
        // Waves are cut at powers of two, so those come first.
        while !is_shared && stride < self.threads {
            let extent = if (self.threads / stride).is_multiple_of(2) { 2 } else { self.threads / stride };
            let digit = format!("{extent}:{stride}@thread");
            match order.iter().filter(|&&dim| rest[dim] > 1).max_by_key(|_| self.rng.u8(..)) {
                Some(&dim) if self.rng.u32(..8) > 0 => {
                    dims[dim].push(digit);
                    rest[dim] = rest[dim].div_ceil(extent);
                }
                _ => tail += &format!(" {digit}"),
            }
            stride *= extent;
        }
        tail = if tail.is_empty() { tail } else { format!(" replicas({tail})") };
        let (mut stride, mut span) = (1, 1);
        for dim in order {
            dims[dim].push(format!("{}:{stride}@{}", rest[dim], if is_shared { "addr" } else { "reg" }));
            self.rng.shuffle(&mut dims[dim]);
            span = if rest[dim] > 1 { stride * rest[dim] } else { span };
            stride = span + if is_shared { self.pick(&[0, 0, 1, 8]) } else { 0 };
            let piece = 16 / wavetile::DType::from_name(dtype).unwrap().bits().div_ceil(8);
            if is_shared {
                let swizzles = span.is_multiple_of(2 * piece) && self.chance(0.5) && rest[dim] > 1;
                tail = if swizzles {
                    format!(" xor({}>{})", piece.ilog2() + 2, piece.ilog2())
                } else {
                    String::new()
                };
            }
        }
        format!("[{}]{tail}", list(&dims.iter().map(|digits| digits.join(" ")).collect::<Vec<_>>()))
    }

    /// Stores every tile of these threads that holds values.
    fn store_all(&mut self) {
        for tile in self.tiles.clone() {
            if self.defined.contains(&tile.name) && tile.threads == self.threads {
                self.store(&tile);
            }
        }
    }

    /// The indices that tell apart all who run the statements here, each with how many values it takes.
    fn workers(&self) -> Vec<(String, u32)> {
        let group =
            (self.threads < self.all_threads).then(|| ("group".to_owned(), self.all_threads / self.threads));
        [("bx".to_owned(), self.workgroups)].into_iter().chain(group).collect()
    }

    /// An index that is the same in all the threads that work together here.
    fn uniform(&mut self) -> String {
        let workers = self.workers().into_iter().map(|(index, _)| index);
        self.pick(&workers.chain(self.loops.last().cloned()).collect::<Vec<_>>())
    }

    /// Statements that each group of threads runs by itself, on tiles of its own.
    fn scope(&mut self) {
        let all = self.all_threads;
        let mut sizes = vec![1, 16, 32, 32, 64, 64, 128, all / 2, all / 2];
        sizes.retain(|&size| size < all && all.is_multiple_of(size));
        self.threads = self.pick(&sizes);
        // No `break` can leave it.
        let loops = std::mem::take(&mut self.loops);
        self.line(format!("with T.scope({}) as group:", self.threads));
        self.depth += 1;
        self.statements(3);
        self.store_all();
        self.depth -= 1;
        (self.threads, self.loops) = (all, loops);
    }

    /// A tile to write, old or new.
    fn destination(&mut self, want: Want, not: &[&Tile]) -> Tile {
        let is_free = |tile: &&Tile| {
            want.is_met_by(tile)
                && tile.threads == self.threads
                && not.iter().all(|other| other.name != tile.name)
        };
        let old: Vec<Tile> = self.tiles.iter().filter(is_free).cloned().collect();
        if !old.is_empty() && self.chance(0.6) {
            return self.pick(&old);
        }
        let dtype = want.dtype.unwrap_or_else(|| self.pick(if want.is_wide { WIDE } else { SMALL }));
        let bytes = want.shape.iter().product::<u32>()
            * wavetile::DType::from_name(dtype).unwrap().bits().div_ceil(8);
        let bytes = bytes * (self.all_threads / self.threads);
        let is_shared =
            want.is_shared.unwrap_or_else(|| self.chance(0.4)) && self.shared_bytes + bytes <= SHARED_BYTES;
        self.shared_bytes += if is_shared { bytes } else { 0 };
        let name = format!("{}{}", if is_shared { 's' } else { 'f' }, self.tiles.len());
        let maker = match is_shared {
            true if self.threads == self.all_threads && self.chance(0.1) => "T.Pool().alloc",
            true => "T.alloc_shared",
            false => "T.alloc_fragment",
        };
        let layout =
            self.chance(0.12).then(|| format!(", layout=\"{}\"", self.layout(want.shape, dtype, is_shared)));
        let allocation = format!("{maker}([{}], T.{dtype}{})", list(want.shape), layout.unwrap_or_default());
        let (shape, threads) = (want.shape.to_vec(), self.threads);
        let tile = Tile { name, shape, dtype, is_shared, is_wide: want.is_wide, threads, allocation };
        self.tiles.push(tile.clone());
        tile
    }

    fn define(&mut self, tile: &Tile) {
        self.defined.push(tile.name.clone());
    }

    /// A tile to read, which is first loaded if there is none.
    fn source(&mut self, want: Want, not: &[&Tile]) -> Tile {
        let tile = self.destination(want, not);
        if !self.defined.contains(&tile.name) || self.chance(0.1) {
            self.load(&tile);
        }
        tile
    }

    fn any_source(&mut self, shape: &[u32], not: &[&Tile]) -> Tile {
        let want = Want { is_wide: self.chance(0.3), ..small(shape) };
        let is_outer = |tile: &&Tile| tile.threads == self.all_threads && self.defined.contains(&tile.name);
        match self.tiles.iter().filter(is_outer).find(|tile| want.is_met_by(tile)).cloned() {
            Some(outer) if self.threads < self.all_threads => outer,
            _ => self.source(want, not),
        }
    }

    /// A new tensor parameter. Now and then an extent is dynamic.
    fn tensor(&mut self, prefix: char, shape: &[u32], dtype: &str) -> String {
        let name = format!("{prefix}{}", self.parameters.len());
        let mut extents = Vec::new();
        for (dim, extent) in shape.iter().enumerate() {
            if self.chance(if dim + 1 == shape.len() { 0.1 } else { 0.3 }) {
                self.values.push(format!("{name}_{dim}={extent}"));
                extents.push(format!("T.dynamic(\"{name}_{dim}\")"));
            } else {
                extents.push(extent.to_string());
            }
        }
        self.parameters.push(format!("{name}: T.Tensor([{}], T.{dtype})", list(&extents)));
        name
    }

    /// An extent near this one.
    fn ragged(&mut self, extent: u32) -> u32 {
        let change = self.pick(&[0, 0, 0, 0, -8, -1, 3, 8]);
        extent.saturating_add_signed(change).max(1)
    }

    /// A new input, and where a tile of this shape starts in it.
    fn input(&mut self, shape: &[u32], dtype: &str) -> (String, Vec<String>) {
        let mut movers: Vec<(String, u32)> = self.loops.iter().map(|index| (index.clone(), 5)).collect();
        movers.splice(0..0, self.workers());
        let (mut extents, mut starts) = (Vec::new(), Vec::new());
        for &extent in shape.iter().rev() {
            let (index, tiles) =
                if self.chance(0.8) { movers.pop() } else { None }.unwrap_or(("0".to_owned(), 1));
            let shift = self.pick(&["", "", "", "", "", "", "", " + 8", " + 1", " - 3"]);
            starts.insert(0, format!("{index} * {extent}{shift}"));
            extents.insert(0, self.ragged(extent * tiles));
        }
        // A start that is provably negative would count from the end.
        starts
            .iter_mut()
            .filter(|start| start.starts_with('0'))
            .for_each(|start| *start = start.replace('-', "+"));
        (self.tensor('x', &extents, dtype), starts)
    }

    fn load(&mut self, tile: &Tile) {
        let dtype = if self.chance(0.8) { tile.dtype } else { self.pick(SMALL) };
        let (input, starts) = self.input(&tile.shape, dtype);
        self.line(format!("T.copy({input}[{}], {})", list(&starts), tile.name));
        self.define(tile);
    }

    /// Copies or adds a tile into a new output, of which each workgroup has its own part.
    fn store(&mut self, tile: &Tile) {
        let adds = self.chance(0.15);
        let dtype = match self.rng.u32(..10) {
            _ if adds => self.pick(WIDE),
            0 => self.pick(OTHER),
            1 => self.pick(SMALL),
            _ => tile.dtype,
        };
        let mut shape: Vec<u32> = tile.shape.iter().map(|&extent| self.ragged(extent)).collect();
        let (workers, counts): (Vec<_>, Vec<_>) = self.workers().into_iter().unzip();
        shape.splice(0..0, counts);
        let output = self.tensor('y', &shape, dtype);
        let place = format!("{output}[{}{}]", list(&workers), ", 0".repeat(tile.shape.len()));
        let name = &tile.name;
        self.line(if adds {
            format!("T.atomic_add({place}, {name})")
        } else {
            format!("T.copy({name}, {place})")
        });
        if !adds && dtype == tile.dtype && self.chance(0.15) {
            let back = self.destination(Want { is_wide: tile.is_wide, ..small(&tile.shape) }, &[]);
            self.line(format!("T.copy({place}, {})", back.name));
            self.define(&back);
        }
    }

    fn statements(&mut self, most: u32) {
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
    fn part(&mut self, shape: &[u32], extents: &[u32]) -> String {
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
    fn block(&mut self, header: String, body: impl FnOnce(&mut Writer)) {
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
