//! Writes a random, valid script.
//!
//! Every number in it is an integer, so no order of summation can change a result. A *small* tile holds numbers
//! from -7 to 7, which every type here keeps, or rounds to another such. A *wide* tile is `float32` or `int32`, and only ever gains
//! small numbers or their products, so it stays far below 2²⁴.

mod statements;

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
}
