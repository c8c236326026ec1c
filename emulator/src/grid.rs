//! One launch of a kernel: its checks, its arguments, and its workgroups spread over the host's cores.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::architecture::MAX_WORKGROUP_SIZE;
use crate::error::Error;
use crate::isa::memory::PRIVATE_DESCRIPTOR;
use crate::memory::AddressSpace;
use crate::object::{CodeObject, Kernel, Program};
use crate::profile::record::Recorder;
use crate::wave::{PRIVATE_APERTURE, SHARED_APERTURE};
use crate::workgroup::Workgroup;

thread_local! {
    static STOP: RefCell<Arc<AtomicBool>> = RefCell::default();
}

/// Once `stop` is set, the launches that this thread waits for end with a fault.
pub fn stop_when(stop: Arc<AtomicBool>) {
    STOP.set(stop);
}

/// The shape of a launch, and how strictly it is checked.
#[derive(Debug, Clone)]
pub struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) lds_bytes: u32,
    pub(crate) sanitize: bool,
    pub(crate) errata: bool,
    pub(crate) step_limit: u64,
}

impl Launch {
    /// A launch of `grid` workgroups, each of `block` threads, with the sanitizer on.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, lds_bytes: 0, sanitize: true, errata: true, step_limit: 100_000_000 }
    }

    /// Gives each workgroup this much LDS beyond what the kernel declares.
    pub fn lds_bytes(self, lds_bytes: u32) -> Self {
        Self { lds_bytes, ..self }
    }

    /// Turns the sanitizer on or off. An access outside every buffer is an error either way.
    pub fn sanitize(self, sanitize: bool) -> Self {
        Self { sanitize, ..self }
    }

    /// Sets whether the sanitizer reports [errata](crate::FaultKind::Erratum), which older compilers do not avoid.
    pub fn errata(self, errata: bool) -> Self {
        Self { errata, ..self }
    }

    /// Sets the most instructions that the waves of one workgroup may run; the default is 100 million.
    pub fn step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Refuses what the device or the kernel cannot take.
    pub(crate) fn check(&self, code: &CodeObject, kernel: &Kernel) -> Result<(), Error> {
        let (Self { grid, block, .. }, name) = (self, &kernel.name);
        let threads: u128 = block.iter().map(|&size| u128::from(size)).product();
        let most = kernel.max_workgroup_size.min(MAX_WORKGROUP_SIZE);
        let (lds, device) = (u64::from(kernel.lds_bytes) + u64::from(self.lds_bytes), code.architecture);
        Err(Error::Launch(if threads == 0 || grid.contains(&0) {
            format!("the grid {grid:?} or the block {block:?} is empty")
        } else if threads > most.into() {
            format!("the block {block:?} has {threads} threads, and `{name}` allows at most {most}")
        } else if let Some(required) = kernel.required_block.filter(|required| required != block) {
            format!("the block is {block:?}, and `{name}` requires {required:?}")
        } else if grid[1].max(grid[2]) > 65536 || grid[0].checked_mul(block[0]).is_none() {
            format!("the grid {grid:?} is too large: y and z may be 65536, and x may span 2³² − 1 threads")
        } else if lds > device.lds_bytes.into() {
            format!("`{name}` would need {lds} bytes of LDS, and {} has {}", device.name, device.lds_bytes)
        } else {
            return Ok(());
        }))
    }

    /// The argument segment: the explicit arguments, and the hidden ones that the metadata lists.
    fn arguments(&self, kernel: &Kernel, explicit: &[u8]) -> Vec<u8> {
        // Scalar loads are widened, and may read past the last argument.
        let mut bytes = explicit.to_vec();
        bytes.resize(kernel.argument_bytes.max(4 * kernel.preloaded.end).next_multiple_of(64) + 64, 0);
        for parameter in &kernel.hidden {
            let name = parameter.kind.trim_start_matches("hidden_");
            let axis = ["_x", "_y", "_z"].iter().position(|suffix| name.ends_with(suffix));
            let value = match (name, axis) {
                (_, Some(axis)) if name.starts_with("block_count") => self.grid[axis],
                (_, Some(axis)) if name.starts_with("group_size") => self.block[axis],
                ("grid_dims", _) => 3,
                ("dynamic_lds_size", _) => self.lds_bytes,
                ("shared_base", _) => (SHARED_APERTURE >> 32) as u32,
                ("private_base", _) => (PRIVATE_APERTURE >> 32) as u32,
                _ => 0,
            };
            let value = value.to_le_bytes().into_iter().chain(std::iter::repeat(0));
            bytes[parameter.offset..][..parameter.size]
                .iter_mut()
                .zip(value)
                .for_each(|(byte, value)| *byte = value);
        }
        bytes
    }

    /// The queue's dispatch packet, from which some kernels read the sizes of the launch.
    fn packet(&self, kernel: &Kernel, descriptor: u64, arguments: u64) -> Vec<u8> {
        let [x, y, z] = self.block;
        let mut words = vec![0x0003_1502, x | y << 16, z];
        words.extend(self.grid.iter().zip(self.block).map(|(count, size)| count.wrapping_mul(size)));
        words.extend([kernel.scratch_bytes as u32, kernel.lds_bytes + self.lds_bytes]);
        words.extend([descriptor, arguments, 0, 0].into_iter().flat_map(halves));
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }
}

fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// A kernel on a device, with the bytes of its explicit arguments.
pub(crate) struct Dispatch<'a> {
    pub code: &'a CodeObject,
    pub kernel: &'a Kernel,
    /// The address of the code object's image.
    pub image: u64,
    pub launch: &'a Launch,
    pub arguments: &'a [u8],
}

impl Dispatch<'_> {
    /// Sets the launch up in `memory`, and hands it to `run`.
    pub fn with_grid<T>(
        &self,
        memory: &mut AddressSpace,
        run: impl FnOnce(&Grid) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Self { code, kernel, image, launch, .. } = *self;
        launch.check(code, kernel)?;
        let program = code.program(kernel);
        let entry = program.index_of(kernel.entry);
        let entry = entry.ok_or_else(|| {
            Error::CodeObject(format!("`{}` does not start at an instruction", kernel.name))
        })?;
        let bytes = launch.arguments(kernel, self.arguments);
        let full = || Error::Launch("there is no memory for the kernel's arguments".into());
        let arguments = memory.upload(&bytes).ok_or_else(full)?;
        let packet = launch.packet(kernel, image + kernel.descriptor_address, arguments);
        let packet = memory.upload(&packet).ok_or_else(full)?;

        // In the order of their bits: scratch descriptor, packet, queue, arguments, dispatch id, scratch base and size.
        let values: [&[u32]; 7] = [
            &PRIVATE_DESCRIPTOR,
            &halves(packet),
            &[0; 2],
            &halves(arguments),
            &[0; 2],
            &[0; 2],
            &[kernel.scratch_bytes as u32],
        ];
        let wanted = values.into_iter().enumerate().filter(|(bit, _)| kernel.user_values >> bit & 1 != 0);
        let mut user_sgprs: Vec<u32> = wanted.flat_map(|(_, words)| words).copied().collect();
        user_sgprs.extend(
            bytes.as_chunks().0[kernel.preloaded.clone()].iter().map(|word| u32::from_le_bytes(*word)),
        );

        let lds_bytes = (kernel.lds_bytes + launch.lds_bytes) as usize;
        let order = Order::new(launch.grid.iter().map(|&count| u64::from(count)).product());
        let result =
            run(&Grid { code, kernel, program, entry, image, launch, lds_bytes, user_sgprs, memory, order });
        memory.free(arguments);
        memory.free(packet);
        result
    }
}

/// What all the workgroups of a launch share.
pub(crate) struct Grid<'a> {
    pub code: &'a CodeObject,
    pub kernel: &'a Kernel,
    pub program: &'a Program,
    /// The index of the first instruction.
    pub entry: usize,
    pub image: u64,
    pub launch: &'a Launch,
    pub lds_bytes: usize,
    pub user_sgprs: Vec<u32>,
    pub memory: &'a AddressSpace,
    pub order: Order,
}

impl Grid<'_> {
    /// The waves in a workgroup.
    pub fn waves(&self) -> usize {
        (self.launch.block.iter().product::<u32>() as usize).div_ceil(self.kernel.wave_size)
    }

    pub fn position(&self, number: u64) -> [u32; 3] {
        let [x, y, _] = self.launch.grid.map(u64::from);
        [number % x, number / x % y, number / (x * y)].map(|coordinate| coordinate as u32)
    }

    /// Runs every workgroup. If several fail, the error is that of the first in the grid.
    pub fn run(&self) -> Result<(), Error> {
        self.run_recording(|| None).map(drop)
    }

    /// As `run`, with a recorder for each of the host's threads.
    pub fn run_recording(
        &self,
        recorder: impl Fn() -> Option<Recorder> + Sync,
    ) -> Result<Vec<Recorder>, Error> {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        let work = || {
            let mut workgroup = Workgroup::new(self, recorder());
            while let Some(claim) = self.order.claim() {
                if let Err(error) = workgroup.run(claim.number) {
                    claim.fail(error);
                }
            }
            self.order.lock().recorders.extend(workgroup.recorder);
        };
        // Workgroups block on earlier ones, and a launch may come after `fork`. A shared pool suits neither.
        std::thread::scope(|scope| {
            for _ in 1..self.order.count.min(*CORES as u64) {
                // If a thread cannot start, the others do its share.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        let board = std::mem::take(&mut *self.order.lock());
        board.error.map_or(Ok(board.recorders), Err)
    }
}

/// Hands out workgroups in order, and keeps the results from depending on how the host schedules its threads.
pub(crate) struct Order {
    pub count: u64,
    pub stop: Arc<AtomicBool>,
    first_failed: AtomicU64,
    board: Mutex<Board>,
    ended: Condvar,
}

#[derive(Default)]
struct Board {
    next: u64,
    /// How many of the last workgroups are not to run.
    skipped: u64,
    running: BTreeSet<u64>,
    waiting: usize,
    error: Option<Error>,
    recorders: Vec<Recorder>,
}

/// A workgroup that is running; dropping this ends it.
struct Claim<'a> {
    order: &'a Order,
    number: u64,
}

impl Order {
    fn new(count: u64) -> Self {
        let stop = STOP.with_borrow(Arc::clone);
        Self {
            count,
            stop,
            first_failed: AtomicU64::new(u64::MAX),
            board: Mutex::default(),
            ended: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stop_at(&self, count: u64) {
        self.lock().skipped = self.count.saturating_sub(count);
    }

    fn claim(&self) -> Option<Claim<'_>> {
        let mut board = self.lock();
        let number =
            Some(board.next).filter(|&next| next < self.count - board.skipped && board.error.is_none())?;
        board.next += 1;
        board.running.insert(number);
        Some(Claim { order: self, number })
    }

    pub fn has_failed_before(&self, number: u64) -> bool {
        self.first_failed.load(Relaxed) < number
    }

    /// Blocks until all workgroups before `number` have ended.
    pub fn wait_for_earlier(&self, number: u64) {
        let mut board = self.lock();
        board.waiting += 1;
        let earlier_run = |board: &mut Board| board.running.first().is_some_and(|&first| first < number);
        self.ended.wait_while(board, earlier_run).unwrap_or_else(PoisonError::into_inner).waiting -= 1;
    }
}

impl Claim<'_> {
    fn fail(&self, error: Error) {
        let mut board = self.order.lock();
        if self.order.first_failed.fetch_min(self.number, Relaxed) > self.number {
            board.error = Some(error);
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut board = self.order.lock();
        board.running.remove(&self.number);
        if board.waiting > 0 {
            self.order.ended.notify_all();
        }
    }
}
