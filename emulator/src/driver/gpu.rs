//! One emulated device: its memory, modules, streams and events.
//!
//! Streams are asynchronous in the least helpful way that HIP allows: a command runs only when the host waits
//! for something that needs it. So work that no event orders has not happened when its result is used, every
//! time, and the sanitizer sees the use of unwritten memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use wavetile_runtime::hip as codes;

use super::graphs::Graphs;
use super::{Failure, Outcome, Profiles, lock};
use crate::architecture::Architecture;
use crate::error::Error;
use crate::grid::{Dispatch, Launch};
use crate::memory::AddressSpace;
use crate::object::{CodeObject, Kernel};
use crate::profile::Profile;

/// Names a module, function, stream or event. No two are alike, even on different devices; 0 is the default stream.
pub(super) type Handle = usize;

pub(super) fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x100);
    NEXT.fetch_add(1, Relaxed)
}

/// The features of a target id: the name, its place in a code object's flags, and whether it is on by default.
const FEATURES: [(&str, u32, bool); 2] = [("sramecc", 10, true), ("xnack", 8, false)];

type Work = Box<dyn FnOnce(&mut AddressSpace) -> Outcome + Send>;

/// A launch that has been checked, with its arguments.
pub(super) type Prepared = Arc<dyn Fn(&mut AddressSpace) -> Outcome + Send + Sync>;

/// The status of a wait that must be tried again, because kernels hang. No caller of the tables sees it.
pub(super) const HUNG: codes::Status = -1;

enum Command {
    /// Blocks its stream while kernels hang.
    Gate,
    Work(Work),
    After(Point),
}

/// The moment when a stream has run this many commands.
#[derive(Clone, Copy)]
struct Point(Handle, u64);

#[derive(Default)]
struct Stream {
    commands: VecDeque<Command>,
    done: u64,
    /// It takes turns with the default stream.
    blocking: bool,
    /// When it last got a command.
    used: Handle,
}

#[derive(Default)]
struct Event {
    recorded: Option<(Point, Arc<OnceLock<Instant>>)>,
    polled: bool,
}

struct Module {
    code: Arc<CodeObject>,
    image: u64,
    /// The handle of each kernel.
    functions: Vec<Handle>,
}

pub(super) struct Gpu {
    pub architecture: &'static Architecture,
    features: Vec<(&'static str, u32, bool)>,
    pub sanitize: bool,
    profiles: Option<Profiles>,
    pub memory: AddressSpace,
    allocated: u64,
    pub capacity: u64,
    /// While it is set, no kernel starts.
    pub hangs: bool,
    /// Of device and of pinned memory.
    allocations: usize,
    modules: BTreeMap<Handle, Module>,
    streams: BTreeMap<Handle, Stream>,
    events: BTreeMap<Handle, Event>,
    pub graphs: Graphs,
    /// The first fault of its work. No work runs after it.
    pub lost: Option<Failure>,
}

impl Gpu {
    pub fn new(
        target: &str,
        ordinal: usize,
        sanitize: bool,
        profiles: Option<Profiles>,
    ) -> Result<Self, Error> {
        let unknown = || Error::Architecture(target.to_owned());
        let mut words = target.split(':');
        let architecture = words.next().and_then(Architecture::named).ok_or_else(unknown)?;
        let mut features = if architecture.generation.is_rdna() { Vec::new() } else { FEATURES.to_vec() };
        for word in words {
            let named = |feature: &&mut (&str, u32, bool)| word.strip_suffix(['+', '-']) == Some(feature.0);
            features.iter_mut().find(named).ok_or_else(unknown)?.2 = word.ends_with('+');
        }
        Ok(Self {
            architecture,
            features,
            sanitize,
            profiles,
            memory: AddressSpace::new(ordinal),
            allocated: 0,
            capacity: architecture.memory_gib << 30,
            hangs: false,
            allocations: 0,
            modules: BTreeMap::new(),
            streams: BTreeMap::from([(0, Stream::default())]),
            events: BTreeMap::new(),
            graphs: Graphs::default(),
            lost: None,
        })
    }

    pub fn target_id(&self) -> String {
        let features =
            self.features.iter().map(|(name, _, on)| format!(":{name}{}", if *on { '+' } else { '-' }));
        self.architecture.name.to_owned() + &features.collect::<String>()
    }

    /// The free and the total bytes.
    pub fn memory_info(&self) -> (u64, u64) {
        (self.capacity.saturating_sub(self.allocated), self.capacity)
    }

    /// How many allocations, modules, streams, events and graphs it has.
    pub fn in_use(&self) -> usize {
        self.allocations + self.modules.len() + self.streams.len() - 1
            + self.events.len()
            + self.graphs.count()
    }

    pub fn allocate(&mut self, bytes: usize, pinned: bool) -> Outcome<u64> {
        let free = self.memory_info().0;
        let allocation = match pinned {
            true => self.memory.allocate_pinned(bytes),
            false if bytes as u64 <= free => self.memory.allocate(bytes),
            false => None,
        };
        let refusal = || {
            Failure::new(
                codes::ERROR_OUT_OF_MEMORY,
                format!("cannot allocate {bytes} bytes; {free} are free"),
            )
        };
        let base = allocation.ok_or_else(refusal)?.base;
        self.allocated += if pinned { 0 } else { bytes as u64 };
        self.allocations += 1;
        Ok(base)
    }

    pub fn free(&mut self, address: u64) -> Outcome {
        self.drain()?;
        let allocation = self
            .memory
            .free(address)
            .ok_or_else(|| Failure::invalid("no allocation starts at this address"))?;
        self.allocated =
            self.allocated.saturating_sub(if allocation.is_pinned() { 0 } else { allocation.len as u64 });
        self.allocations -= 1;
        Ok(())
    }

    pub fn load(&mut self, code: CodeObject) -> Outcome<Handle> {
        // A feature's two bits are 2 if the code needs it off, and 3 if on.
        let clashes = |&(_, shift, on): &(&str, u32, bool)| code.flags >> shift & 3 == 3 - u32::from(on);
        let clash = self.features.iter().find(|feature| clashes(feature));
        if code.architecture.name != self.architecture.name || clash.is_some() {
            let feature = clash.map(|(name, _, on)| format!(":{name}{}", if *on { '-' } else { '+' }));
            let (needed, present) =
                (code.architecture.name.to_owned() + &feature.unwrap_or_default(), self.target_id());
            let text = format!("the code object is for {needed}, and the device is {present}");
            return Err(Failure::new(codes::ERROR_NO_BINARY_FOR_GPU, text));
        }
        let image = code.load(&mut self.memory);
        let image =
            image.ok_or_else(|| Failure::new(codes::ERROR_OUT_OF_MEMORY, "no memory for the code object"))?;
        let (handle, functions) = (new_handle(), code.kernels.iter().map(|_| new_handle()).collect());
        self.modules.insert(handle, Module { code: Arc::new(code), image, functions });
        Ok(handle)
    }

    pub fn unload(&mut self, module: Handle) -> Outcome {
        self.drain()?;
        let module = self.modules.remove(&module).ok_or_else(|| Failure::no_such("module"))?;
        self.memory.free(module.image);
        Ok(())
    }

    pub fn function(&self, module: Handle, name: &str) -> Outcome<Handle> {
        let module = self.modules.get(&module).ok_or_else(|| Failure::no_such("module"))?;
        let index = module
            .code
            .kernel_index(name)
            .map_err(|error| Failure::new(codes::ERROR_NOT_FOUND, error.to_string()))?;
        Ok(module.functions[index])
    }

    fn find(&self, function: Handle) -> Outcome<(&Module, usize)> {
        let find = |module| Some((module, Module::index_of(module, function)?));
        self.modules.values().find_map(find).ok_or_else(|| Failure::no_such("function"))
    }

    /// A function's kernel, and the address of its descriptor.
    pub fn kernel(&self, function: Handle) -> Outcome<(&Kernel, u64)> {
        let (module, index) = self.find(function)?;
        let kernel = &module.code.kernels[index];
        Ok((kernel, module.image + kernel.descriptor_address))
    }

    /// Checks a launch, whose arguments `read` copies for the kernel that it is given.
    pub fn prepare(
        &self,
        function: Handle,
        launch: Launch,
        read: impl FnOnce(&Kernel) -> Outcome<Vec<u8>>,
    ) -> Outcome<Prepared> {
        let (module, index) = self.find(function)?;
        let (code, image, launch) = (module.code.clone(), module.image, launch.sanitize(self.sanitize));
        let launch = code.warning_of_errata(launch);
        launch.check(&code, &code.kernels[index])?;
        let (arguments, profiles) = (read(&code.kernels[index])?, self.profiles.clone());
        Ok(Arc::new(move |memory: &mut AddressSpace| {
            let dispatch = Dispatch {
                code: &code,
                kernel: &code.kernels[index],
                image,
                launch: &launch,
                arguments: &arguments,
            };
            Ok(dispatch.with_grid(memory, |grid| match &profiles {
                Some(profiles) => {
                    Profile::of(grid, profiles.sampled).map(|profile| lock(&profiles.taken).push(profile))
                }
                None => grid.run(),
            })?)
        }))
    }

    /// Enqueues launches, or adds them to the stream's capture.
    pub fn launch(&mut self, launches: Vec<Prepared>, stream: Handle) -> Outcome {
        if let Some(captured) = self.graphs.capturing(stream)? {
            captured.extend(launches);
            return Ok(());
        }
        self.push(stream, Command::Gate)?;
        self.enqueue(stream, move |memory| launches.iter().try_for_each(|run| run(memory)))
    }

    pub fn create_stream(&mut self, blocking: bool) -> Handle {
        let handle = new_handle();
        self.streams.insert(handle, Stream { blocking, ..Stream::default() });
        handle
    }

    pub fn destroy_stream(&mut self, stream: Handle) -> Outcome {
        self.reach(self.end_of(stream)?)?;
        self.streams.retain(|&handle, _| handle == 0 || handle != stream);
        Ok(())
    }

    pub fn enqueue(
        &mut self,
        stream: Handle,
        work: impl FnOnce(&mut AddressSpace) -> Outcome + Send + 'static,
    ) -> Outcome {
        self.end_of(stream)?;
        if self.graphs.capturing(stream)?.is_some() {
            return Err(Failure::new(codes::ERROR_NOT_SUPPORTED, "the emulator captures only launches"));
        }
        let takes_turns =
            |&other: &Handle| (other == 0 || stream == 0) && self.streams[&other.max(stream)].blocking;
        let earlier: Vec<_> =
            self.streams.keys().copied().filter(takes_turns).flat_map(|other| self.end_of(other)).collect();
        earlier.into_iter().try_for_each(|point| self.push(stream, Command::After(point)))?;
        self.push(stream, Command::Work(Box::new(work)))
    }

    fn push(&mut self, stream: Handle, command: Command) -> Outcome {
        let stream = self.streams.get_mut(&stream).ok_or_else(|| Failure::no_such("stream"))?;
        stream.commands.push_back(command);
        stream.used = new_handle();
        Ok(())
    }

    fn end_of(&self, handle: Handle) -> Outcome<Point> {
        let stream = self.streams.get(&handle).ok_or_else(|| Failure::no_such("stream"))?;
        Ok(Point(handle, stream.done + stream.commands.len() as u64))
    }

    /// Runs what `point` needs, and nothing else.
    fn reach(&mut self, Point(handle, count): Point) -> Outcome {
        while let Some(stream) = self.streams.get(&handle).filter(|stream| stream.done < count) {
            match stream.commands.front() {
                Some(Command::Gate) if self.hangs && self.lost.is_none() => {
                    return Err(Failure::new(HUNG, ""));
                }
                Some(&Command::After(point)) => self.reach(point)?,
                _ => {}
            }
            let stream = self.streams.get_mut(&handle).expect("running work destroys no stream");
            stream.done += 1;
            if let (Some(Command::Work(work)), None) = (stream.commands.pop_front(), &self.lost) {
                self.lost = work(&mut self.memory).err();
            }
        }
        Ok(())
    }

    /// Runs all streams, the one used last first: that is the order most likely to show a missing wait.
    fn drain(&mut self) -> Outcome {
        let mut busy: Vec<_> = self.streams.iter().map(|(&handle, stream)| (stream.used, handle)).collect();
        busy.sort_unstable();
        let points: Vec<_> = busy.into_iter().rev().flat_map(|(_, handle)| self.end_of(handle)).collect();
        points.into_iter().try_for_each(|point| self.reach(point))
    }

    fn status(&self) -> Outcome {
        self.lost.clone().map_or(Ok(()), Err)
    }

    pub fn synchronize(&mut self, stream: Handle) -> Outcome {
        self.reach(self.end_of(stream)?)?;
        self.status()
    }

    pub fn create_event(&mut self) -> Handle {
        let handle = new_handle();
        self.events.insert(handle, Event::default());
        handle
    }

    fn event(&mut self, event: Handle) -> Outcome<&mut Event> {
        self.events.get_mut(&event).ok_or_else(|| Failure::no_such("event"))
    }

    pub fn destroy_event(&mut self, event: Handle) -> Outcome {
        self.events.remove(&event).map(drop).ok_or_else(|| Failure::no_such("event"))
    }

    pub fn record(&mut self, event: Handle, stream: Handle) -> Outcome {
        let time = Arc::new(OnceLock::new());
        let clock = time.clone();
        self.enqueue(stream, move |_| {
            clock.get_or_init(Instant::now);
            Ok(())
        })?;
        let recorded = Some((self.end_of(stream)?, time));
        *self.event(event)? = Event { recorded, polled: false };
        Ok(())
    }

    pub fn follow(&mut self, stream: Handle, event: Handle) -> Outcome {
        match self.event(event)?.recorded {
            Some((point, _)) => self.push(stream, Command::After(point)),
            None => Ok(()),
        }
    }

    pub fn wait_for(&mut self, event: Handle) -> Outcome {
        if let Some((point, _)) = self.event(event)?.recorded {
            self.reach(point)?;
        }
        self.status()
    }

    /// The first poll finds the work still to do, and the second does it.
    pub fn poll(&mut self, handle: Handle) -> Outcome {
        self.status()?;
        let event = self.event(handle)?;
        let pending = event.recorded.as_ref().is_some_and(|(_, time)| time.get().is_none());
        let not_ready = || Failure::new(codes::ERROR_NOT_READY, "the work is still running");
        match pending && !std::mem::replace(&mut event.polled, true) {
            true => Err(not_ready()),
            false => self
                .wait_for(handle)
                .map_err(|failure| if failure.status == HUNG { not_ready() } else { failure }),
        }
    }

    /// When the host ran the event, which says nothing of a GPU's speed.
    pub fn time_of(&mut self, event: Handle) -> Outcome<Instant> {
        self.status()?;
        let (_, time) =
            self.event(event)?.recorded.as_ref().ok_or_else(|| Failure::no_such("recorded event"))?;
        time.get().copied().ok_or_else(|| Failure::new(codes::ERROR_NOT_READY, "the event has not happened"))
    }
}

impl Module {
    fn index_of(&self, function: Handle) -> Option<usize> {
        self.functions.binary_search(&function).ok()
    }
}
