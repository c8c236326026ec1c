//! Tensors in device memory.

mod geometry;
mod host;

use std::borrow::Borrow;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use geometry::Geometry;
pub(crate) use host::zeroed;
pub use host::{Element, HostTensor};
use wavetile_ir::DType;
use wavetile_ir::bind::tuple;

use crate::error::{ensure, error};
use crate::memory::Block;
use crate::{Device, Result};

/// An array in a device's memory. Clones and views share the memory.
///
/// It can be dropped at any time: the memory is kept for the work that uses it.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) place: Place,
    pub(crate) geometry: Geometry,
    device: Device,
}

/// The stretch of an allocation from a tensor's first element to its last.
#[derive(Clone)]
pub(crate) struct Place {
    pub memory: Block,
    pub address: u64,
    pub bytes: u64,
}

impl Borrow<Block> for &Place {
    #[inline]
    fn borrow(&self) -> &Block {
        &self.memory
    }
}

impl Place {
    pub fn whole(memory: Block) -> Place {
        Place { address: memory.address, bytes: memory.bytes, memory }
    }

    /// The `bytes` that start `offset` bytes in, if they lie within this place. Nothing fits anywhere.
    pub fn part(&self, offset: u64, bytes: u64) -> Option<Place> {
        let offset = if bytes == 0 { 0 } else { offset };
        (offset.checked_add(bytes)? <= self.bytes).then(|| Place {
            memory: self.memory.clone(),
            address: self.address + offset,
            bytes,
        })
    }
}

impl Device {
    /// A copy of `host` on this device. The copy is done when this returns.
    pub fn upload(&self, host: &HostTensor) -> Result<Tensor> {
        let geometry = Geometry::new(host.dtype(), host.shape(), None)?;
        let memory = self.pool().allocate(geometry.span, self.transfers())?;
        let tensor = Tensor::new(self, Place::whole(memory), geometry);
        tensor.store(host).map(|()| tensor)
    }

    /// A contiguous tensor whose values are whatever the memory held.
    pub fn empty(&self, dtype: DType, shape: &[u64]) -> Result<Tensor> {
        let geometry = Geometry::new(dtype, shape, None)?;
        let memory = self.pool().allocate(geometry.span, self.stream().queue())?;
        Ok(Tensor::new(self, Place::whole(memory), geometry))
    }

    /// A contiguous tensor of zeros.
    pub fn zeros(&self, dtype: DType, shape: &[u64]) -> Result<Tensor> {
        let tensor = self.empty(dtype, shape)?;
        tensor.place.memory.clear(self.stream().queue()).map(|()| tensor)
    }

    /// A tensor over memory that something else owns, with `strides` in elements (`None` is contiguous).
    ///
    /// `owner` is dropped after the tensor, its views and the work on them are all gone: at a later borrow, or in
    /// [`synchronize`](Self::synchronize). With one that has no destructor, such as `()`, the borrow allocates
    /// nothing and never calls the driver.
    ///
    /// # Safety
    /// Every element must lie in this device's memory until our work on it is done, which `owner` may see to. The
    /// caller orders our work with all that reaches the same memory by another way, such as a second borrow on
    /// another stream.
    pub unsafe fn borrow_tensor<Owner: Send + Sync + 'static>(
        &self,
        address: u64,
        dtype: DType,
        shape: &[u64],
        strides: Option<&[u64]>,
        owner: Owner,
    ) -> Result<Tensor> {
        let geometry = Geometry::new(dtype, shape, strides)?;
        ensure!(address != 0 || geometry.span == 0, Argument, "the address of a borrowed tensor is null");
        let owner = std::mem::needs_drop::<Owner>().then(|| Box::new(owner) as _);
        let memory = self.pool().borrow(address, geometry.span, owner)?;
        Ok(Tensor::new(self, Place::whole(memory), geometry))
    }
}

impl Tensor {
    pub(crate) fn new(device: &Device, place: Place, geometry: Geometry) -> Tensor {
        Tensor { place, geometry, device: device.clone() }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.geometry.dtype
    }

    /// The extents, outermost first.
    pub fn shape(&self) -> &[u64] {
        &self.geometry.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[u64] {
        &self.geometry.strides
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.geometry.is_contiguous()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The device address of the first element. Work that another library does there is the caller's to order.
    pub fn address(&self) -> u64 {
        self.place.address
    }

    /// Any view within this tensor's memory: `offset` and `strides` count elements from its first.
    pub fn view(&self, offset: u64, shape: &[u64], strides: &[u64]) -> Result<Tensor> {
        let geometry = Geometry::new(self.dtype(), shape, Some(strides))?;
        let bits = u128::from(offset) * u128::from(self.dtype().bits());
        ensure!(
            bits.is_multiple_of(8) || geometry.span == 0,
            Argument,
            "a view of {} must start at a whole byte",
            self.dtype()
        );
        let place =
            self.place.part(u64::try_from(bits / 8).unwrap_or(u64::MAX), geometry.span).ok_or_else(|| {
                let (shape, strides) = (tuple(shape), tuple(strides));
                error!(
                    Argument,
                    "a view at {offset} with shape {shape} and strides {strides} passes the end of {self:?}"
                )
            })?;
        Ok(Tensor::new(&self.device, place, geometry))
    }

    /// The view of the indices in `range` along one axis.
    pub fn slice(&self, axis: usize, range: Range<u64>) -> Result<Tensor> {
        let fits =
            self.shape().get(axis).is_some_and(|extent| range.start <= range.end && range.end <= *extent);
        ensure!(fits, Argument, "{self:?} has no indices {range:?} along axis {axis}");
        let mut shape = self.geometry.shape.clone();
        shape[axis] = range.end - range.start;
        self.view(range.start.saturating_mul(self.strides()[axis]), &shape, self.strides())
    }

    /// The view with two axes exchanged.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Tensor> {
        ensure!(
            first.max(second) < self.shape().len(),
            Argument,
            "{self:?} has no axis {}",
            first.max(second)
        );
        let mut view = self.clone();
        view.geometry.shape.swap(first, second);
        view.geometry.strides.swap(first, second);
        Ok(view)
    }

    /// The view of a contiguous tensor's elements in another shape.
    pub fn reshape(&self, shape: &[u64]) -> Result<Tensor> {
        let geometry = Geometry::new(self.dtype(), shape, None)?;
        let fits = self.is_contiguous() && geometry.count() == self.geometry.count();
        ensure!(fits, Argument, "{self:?} cannot be viewed with shape {}", tuple(shape));
        Ok(Tensor::new(&self.device, self.place.clone(), geometry))
    }

    /// A contiguous copy on the host. It waits for the work that writes this memory, on any stream, and reports an
    /// `assert` that has failed in a call of this thread or of the one that wrote it.
    pub fn download(&self) -> Result<HostTensor> {
        self.place.memory.settle(false)?;
        let writer = self.place.memory.writer.load(Relaxed);
        self.device.context().assertions.check_with_writer(writer)?;
        self.read()
    }

    /// The same, once the writers have been waited for.
    pub(crate) fn read(&self) -> Result<HostTensor> {
        let mut stretch = host::zeroed(self.place.bytes)?;
        if !stretch.is_empty() {
            let stream = self.device.transfers().raw;
            self.device.context().run(|driver| driver.download(self.address(), &mut stretch, stream))?;
        }
        HostTensor::gather(&self.geometry, stretch)
    }

    /// Overwrites the elements with `host`'s, after the work that uses this memory. It is done when it returns.
    pub fn copy_from(&self, host: &HostTensor) -> Result<()> {
        ensure!(!self.place.memory.is_weight(), Argument, "{self:?} is a weight, which cannot be written");
        let fits = (host.dtype(), host.shape()) == (self.dtype(), self.shape());
        ensure!(fits, Argument, "cannot copy {host:?} to {self:?}");
        ensure!(
            !self.geometry.repeats_elements(),
            Argument,
            "cannot copy to {self:?}, whose elements overlap"
        );
        let bits = u64::from(self.dtype().bits());
        let (run, mut starts) = self.geometry.runs();
        if starts.all(|start| (start | run) * bits % 8 == 0) {
            return self.store(host);
        }
        ensure!(
            self.is_contiguous(),
            Argument,
            "cannot copy to {self:?}, which shares bytes with other elements"
        );
        // The upper half of the last byte may be another view's element.
        let (mut bytes, last) = (host.bytes().to_vec(), host.bytes().len() - 1);
        let old = self.place.part(last as u64, 1).expect("the last byte is the tensor's");
        let old = Tensor::new(&self.device, old, Geometry::new(DType::U8, &[], None)?).download()?;
        bytes[last] = bytes[last] & 0x0F | old.bytes()[0] & 0xF0;
        self.store(&HostTensor::from_bytes(self.dtype(), self.shape(), bytes)?)
    }

    fn store(&self, host: &HostTensor) -> Result<()> {
        self.place.memory.settle(true)?;
        let (run, starts) = self.geometry.runs();
        let bytes = |count| self.dtype().bytes_of(count).expect("the tensor's span was checked");
        let mut pieces = starts.zip(host.bytes().chunks(bytes(run).max(1) as usize));
        let stream = self.device.transfers().raw;
        self.device.context().run(|driver| {
            pieces.try_for_each(|(start, piece)| driver.upload(piece, self.address() + bytes(start), stream))
        })
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}, {}", tuple(self.shape()), self.dtype())?;
        if !self.is_contiguous() {
            write!(f, ", strides={}", tuple(self.strides()))?;
        }
        f.write_str(")")
    }
}
