//! A mock GPU. Its memory is host memory, its kernels are Rust functions, and its work is deferred.

pub mod cuda;
pub mod files;
pub mod hip;
pub mod idle;
mod kernels;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, MutexGuard};
use wavetile_runtime::Device;
use wavetile_runtime::internal::{self, Allocation};

const POISON: u8 = 0xA5;

/// Work gives the report of its fault, if it has one.
type Work = Box<dyn FnOnce(&mut State) -> Result<(), String> + Send>;

/// Each a function, a grid and arguments.
type Launches = Vec<(usize, [u32; 3], Vec<u8>)>;

enum Op {
    Work(Work),
    /// Waits until this stream has run this many operations.
    Follow(usize, usize),
    /// Blocks its stream while [`State::hangs`] is set.
    Hang,
}

#[derive(Default)]
struct Queue {
    ops: VecDeque<Op>,
    done: usize,
    priority: i32,
}

#[derive(Default)]
pub struct State {
    pub name: &'static str,
    pub target: String,
    pub capacity: usize,
    pub hangs: bool,
    /// The symbol of each launch so far.
    pub launches: Vec<String>,
    pub last_arguments: Vec<u8>,
    pub allocations: usize,
    pub peak_bytes: usize,
    pub files: files::Files,
    /// Each allocation's length, by address.
    pub memory: BTreeMap<usize, usize>,
    pub pinned: HashMap<usize, usize>,
    /// Where each event is recorded: a stream, and how many operations come before it.
    pub events: HashMap<usize, (usize, usize)>,
    /// Each module's functions: a symbol, and the shared memory that it may have.
    pub modules: HashMap<usize, Vec<(String, u32)>>,
    /// How many graphs were made, updated and launched.
    pub graph_counts: [usize; 3],
    pub captures_begun: usize,
    /// Ends each capture with an error, as another thread's synchronous call does.
    pub spoils_captures: bool,
    /// Of the streams that have copied to or from the host. HIP's share hardware queues with those of their priority.
    pub host_copy_priorities: BTreeSet<i32>,
    /// By stream.
    captures: HashMap<usize, Launches>,
    graphs: HashMap<usize, Launches>,
    streams: HashMap<usize, Queue>,
    handles: usize,
    fault: Option<String>,
}

static GPUS: LazyLock<Mutex<Vec<Gpu>>> = LazyLock::new(|| Mutex::new(vec![Gpu::default()]));

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone)]
pub struct Gpu(Arc<Mutex<State>>);

impl Default for Gpu {
    fn default() -> Gpu {
        let target = "gfx942:sramecc+:xnack-".to_owned();
        Gpu(Arc::new(Mutex::new(State { name: "Mock", target, capacity: 1 << 32, ..State::default() })))
    }
}

impl Gpu {
    /// This thread's current device.
    pub fn current() -> Gpu {
        GPUS.lock()[CURRENT.get()].clone()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Opens it under an ordinal of its own.
    pub fn open(
        &self,
        files: Option<&'static wavetile_runtime::hipfile::Api>,
        allocation: Allocation,
    ) -> Device {
        let ordinal = {
            let mut gpus = GPUS.lock();
            gpus.push(self.clone());
            gpus.len() as u32 - 1
        };
        // SAFETY: the tables do what HIP's and hipFile's do.
        unsafe { internal::device(&hip::API, files, ordinal, allocation, ()) }.unwrap()
    }

    /// Asserts that everything was given back to the driver.
    #[track_caller]
    pub fn assert_idle(&self) {
        let state = self.state();
        let counts = [
            state.memory.len(),
            state.pinned.len(),
            state.events.len(),
            state.modules.len(),
            state.streams.len(),
            state.graphs.len(),
        ];
        assert_eq!(counts, [0; 6], "memory, pinned memory, events, modules, streams and graphs");
        assert_eq!((state.files.opened, state.files.handles.len()), (0, 0));
    }
}

/// A new pooled device with no hipFile.
pub fn gpu() -> (Gpu, Device) {
    let gpu = Gpu::default();
    let device = gpu.open(None, Allocation::Pooled);
    (gpu, device)
}

/// A new pooled device with hipFile.
pub fn gpu_with_hipfile() -> (Gpu, Device) {
    let gpu = Gpu::default();
    let device = gpu.open(Some(&files::API), Allocation::Pooled);
    (gpu, device)
}

fn layout(bytes: usize) -> std::alloc::Layout {
    std::alloc::Layout::from_size_align(bytes, if bytes >= 4096 { 4096 } else { 256 }).unwrap()
}

fn allocate(bytes: usize) -> usize {
    assert!(bytes > 0);
    // SAFETY: the layout is not empty, and exactly the new bytes are filled.
    unsafe {
        let address = std::alloc::alloc(layout(bytes));
        address.write_bytes(POISON, bytes);
        address as usize
    }
}

fn free(address: usize, bytes: usize) {
    // SAFETY: `allocate` made it with this size, and its entry has just been taken from its table.
    unsafe { std::alloc::dealloc(address as _, layout(bytes)) };
}

impl State {
    pub fn used_bytes(&self) -> usize {
        self.memory.values().sum()
    }

    fn handle(&mut self) -> usize {
        self.handles += 1;
        self.handles
    }

    /// Device memory, or a report of the stray access.
    fn bytes(&mut self, address: usize, length: usize) -> Result<&mut [u8], String> {
        match self.memory.range(..=address).next_back() {
            // SAFETY: the range lies in a live allocation, which is reached only under this state's lock.
            Some((start, size)) if address + length <= start + size => unsafe {
                Ok(std::slice::from_raw_parts_mut(address as _, length))
            },
            _ => Err(format!("stray access of {length} bytes\n  at {address:#x}\n  in no allocation")),
        }
    }

    fn enqueue(&mut self, stream: usize, op: Op) {
        self.streams.get_mut(&stream).expect("a stream of the current device").ops.push_back(op);
    }

    fn length(&self, stream: usize) -> usize {
        self.streams[&stream].done + self.streams[&stream].ops.len()
    }

    /// Runs a stream's first `count` operations and only what they wait for. It gives false if they hang.
    fn run(&mut self, stream: usize, count: usize) -> bool {
        while let Some(queue) = self.streams.get_mut(&stream).filter(|queue| queue.done < count) {
            let op = queue.ops.pop_front().unwrap();
            let blocked = match op {
                Op::Hang if self.hangs => Some(Op::Hang),
                Op::Follow(other, count) if !self.run(other, count) => Some(Op::Follow(other, count)),
                Op::Work(work) if self.fault.is_none() => {
                    self.fault = work(self).err();
                    None
                }
                _ => None,
            };
            let queue = self.streams.get_mut(&stream).unwrap();
            if let Some(op) = blocked {
                queue.ops.push_front(op);
                return false;
            }
            queue.done += 1;
        }
        true
    }
}
