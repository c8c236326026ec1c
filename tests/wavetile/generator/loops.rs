//! Writes a pipelined GEMM in a random spelling, with tiles that are large and regular enough for every fast path.
//!
//! Tensors hold integers from -7 to 7, so the sums are exact, and about half of the marks are positive.

use fastrand::Rng;

struct Writer {
    rng: Rng,
    /// The tile's rows, columns and depth.
    m: u32,
    n: u32,
    k: u32,
    /// The most iterations of a loop, and the steps along K that the tensors have.
    steps: u32,
    /// What tells apart the workgroups, or their groups of threads.
    worker: &'static str,
    depth: usize,
    text: String,
}

/// The script for a seed.
pub fn generate(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let shapes =
        [(128, 64, 32, 32), (128, 64, 64, 64), (256, 128, 32, 64), (64, 32, 32, 32), (512, 128, 128, 64)];
    let in_scope = rng.u32(..8) == 0;
    let (threads, m, n, k) = if in_scope { (128, 32, 16, 32) } else { shapes[rng.usize(..shapes.len())] };
    let worker = if in_scope { "(bx * 2 + group)" } else { "bx" };
    // Some loops have more iterations than a wave has lanes.
    let steps = if m * n * k <= 1 << 16 && rng.u32(..4) == 0 { 72 } else { 8 };
    let mut writer = Writer { rng, m, n, k, steps, worker, depth: 2, text: String::new() };
    let (dtype, total) =
        if crate::harness::has_inexact_wmma() { ("int8", "int32") } else { ("float16", "float32") };
    let mark = writer.pick(&["int32", "float32", "int8", "int64", "float16"]);
    let (rows, depth) = (4 * m - writer.pick(&[0, 0, 5]), steps * k - writer.pick(&[0, 0, 0, 16]));
    let (count, workgroups) = (writer.rng.u32(..=steps), 2);
    writer.text = format!(
        "# case main: | count={count}
import wavetile.language as T


@T.jit
def main(
    a: T.Tensor(({rows}, {depth}), T.{dtype}),
    b: T.Tensor(({n}, {depth}), T.{dtype}),
    marks: T.Tensor((5, {steps}), T.{mark}),
    table: T.Tensor(({m},), T.int32),
    y: T.Tensor(({rows}, {n}), T.{total}),
    notes: T.Tensor((4, {steps} + 2), T.int32),
    count: T.int32,
):
    with T.Kernel({workgroups}, threads={threads}) as bx:
"
    );
    if in_scope {
        writer.open("with T.scope(64) as group:");
    }
    writer.line(format!(
        "xs, ws = T.alloc_shared(({m}, {k}), T.{dtype}), T.alloc_shared(({n}, {k}), T.{dtype})"
    ));
    writer.line(format!("acc = T.alloc_fragment(({m}, {n}), T.{total})"));
    writer.line("T.clear(acc)");
    writer.line("offset, done = T.alloc_var(T.int32), T.alloc_var(T.int32)");
    writer.line("weight = T.alloc_var(T.float32)");
    let outer = writer.depth;
    if writer.chance(0.2) {
        writer.open("for again in T.serial(2):");
    }
    for _ in 0..writer.pick(&[1, 1, 2]) {
        writer.pipelined_loop();
    }
    writer.depth = outer;
    writer.epilogue();
    writer.text
}

impl Writer {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    fn line(&mut self, text: impl AsRef<str>) {
        self.text += &format!("{}{}\n", "    ".repeat(self.depth), text.as_ref());
    }

    fn open(&mut self, header: impl AsRef<str>) {
        self.line(header);
        self.depth += 1;
    }

    fn pipelined_loop(&mut self) {
        let (outer, stages) = (self.depth, self.pick(&[1, 2, 2, 3, 3, 4]));
        let count = self.pick(&["count", "T.min(count, N)", "N - 1", "N", "N", "N - 2 + bx", "1"]);
        let count = count.replace('N', &self.steps.to_string());
        let restarts = self.chance(0.6);
        self.line(if restarts { "offset = 0" } else { "offset = offset % 128" });
        self.open(format!("for k in T.Pipelined({count}, num_stages={stages}):"));
        let body = self.depth;
        let (start, step) = self.start();
        let steps_first = self.chance(0.5);
        self.maybe_guard(0.6);
        if steps_first {
            self.line(&step);
        }
        self.line(format!("start = {start}"));
        self.fill_a();
        self.maybe_guard(0.15);
        self.line("T.copy(b[0, start], ws)");
        self.maybe_guard(0.1);
        self.maybe_other_work();
        self.line("T.gemm(xs, ws, acc, transpose_B=True)");
        if self.chance(0.1) {
            self.line(format!("T.copy(b[0, k * {}], ws)", self.k));
            self.line(format!("for i, j in T.Parallel({}, {}):", self.m, self.n));
            self.line("    acc[i, j] = T.max(acc[i, j], -900)");
            self.line("T.gemm(xs, ws, acc, transpose_B=True)");
        }
        if self.chance(0.3) {
            self.depth = body;
        }
        if !steps_first {
            self.line(&step);
        }
        self.maybe_other_work();
        if self.chance(0.1) {
            let condition = self.condition();
            self.line(format!("if {condition}: break"));
        }
        self.depth = outer;
    }

    /// Where an iteration's tiles start along K, and the statement that moves `offset` on.
    fn start(&mut self) -> (String, String) {
        let (k, steps) = (self.k, self.steps);
        let (start, step) = match self.rng.u32(..8) {
            0..=1 => ("offset".to_owned(), format!("offset += {k}")),
            2 => (format!("table[k] % {steps} * {k}"), "pass".to_owned()),
            3 => (format!("offset % {steps} * {k}"), "offset += table[k] % 3".to_owned()),
            4 => (format!("offset % {steps} * {k}"), "offset = table[(offset + k) % 16] + 7".to_owned()),
            _ => (format!("k * {k}"), "pass".to_owned()),
        };
        (start, step)
    }

    fn condition(&mut self) -> String {
        let worker = self.worker;
        match self.rng.u32(..9) {
            0..=2 => "marks[4, k] > 0".to_owned(),
            3..=4 => format!("marks[{worker}, k] > -3"),
            5 => "k % 3 == 1".to_owned(),
            6 => "k >= count - 1".to_owned(),
            7 => "done % 2 == 0".to_owned(),
            // No copy can know this ahead, since the kernel writes it.
            _ => format!("notes[{worker}, k] < 2"),
        }
    }

    fn maybe_guard(&mut self, probability: f64) {
        if !self.chance(probability) {
            return;
        }
        let condition = self.condition();
        match self.rng.u32(..6) {
            0 => self.line(format!("if not ({condition}): continue")),
            1..=2 => self.line(format!("if {condition} and k > {}: break", self.steps - 6)),
            3 => {
                self.line(format!("if not ({condition}): done += 3"));
                self.open("else:");
            }
            _ => self.open(format!("if {condition}:")),
        }
        self.maybe_guard(0.15);
    }

    fn fill_a(&mut self) {
        let (m, k, half, row) = (self.m, self.k, self.m / 2, format!("{} * {}", self.worker, self.m));
        let each = format!("for i, j in T.Parallel({m}, {k}):");
        let lines = match self.rng.u32(..12) {
            0 => vec![
                format!("T.copy(a[{row} + {half}, start], xs[0:{half}, :])"),
                format!("T.copy(a[{row}, start], xs[{half}:{m}, :])"),
            ],
            1 => vec![
                "for page in range(4):".to_owned(),
                format!(
                    "    T.copy(a[table[page + k] % 8 * 8, start], xs[page * {0}:(page + 1) * {0}, :])",
                    m / 4
                ),
            ],
            2 => vec![
                format!("T.copy(a[{row}, start], xs[:, {}:{k}])", k / 2),
                format!("T.copy(a[{row} + 1, start], xs[:, 0:{}])", k / 2),
            ],
            3 => vec![
                format!("T.copy(a[{row}, start], xs[0:{half}, :])"),
                format!("T.fill(xs[{half}:{m}, :], k)"),
            ],
            4 => vec![each, format!("    xs[i, j] = a[{row} + i, start + j]")],
            5 => vec![each, format!("    xs[i, j] = a[{row} + table[i] + 7, start + j]")],
            6 => vec![each, format!("    xs[i, j] = -a[{row} + i, start + j]")],
            _ => vec![format!("T.copy(a[{row}, start], xs)")],
        };
        lines.into_iter().for_each(|line| self.line(line));
    }

    fn maybe_other_work(&mut self) {
        let (worker, steps) = (self.worker, self.steps);
        match self.rng.u32(..14) {
            0..=2 => self.line("done += 1"),
            3 => self.line("weight += marks[4, k]"),
            4 => self.line(format!("if T.get_thread_binding() % 64 == 0: notes[{worker}, {steps}] = k")),
            5 => {
                self.line(format!("for i, j in T.Parallel({}, {}):", self.m, self.n));
                self.line("    acc[i, j] = k - acc[i, j]");
            }
            _ => {}
        }
    }

    fn epilogue(&mut self) {
        let (worker, row) = (self.worker, format!("{} * {}", self.worker, self.m));
        let each = format!("for i, j in T.Parallel({}, {}):", self.m, self.n);
        let lines = match self.rng.u32(..4) {
            0 => vec![each, format!("    if {row} + i < {}: y[{row} + i, j] = acc[i, j]", 2 * self.m - 9)],
            1 => vec![each, format!("    y[{row} + i, j] += acc[i, j]")],
            _ => vec![format!("T.copy(acc, y[{row}, 0])")],
        };
        lines.into_iter().for_each(|line| self.line(line));
        if self.chance(0.6) {
            let steps = self.steps;
            self.line(format!("notes[{worker}, {steps} + 1] = done * 1000 + offset + T.int32(weight)"));
        }
    }
}
