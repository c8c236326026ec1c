//! Another framework's tensors, seen through DLPack.

use std::ffi::c_void;
use std::sync::OnceLock;

use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use wavetile::{DType, Device, HostTensor, Stream, Tensor};
use wavetile_ir::bind::Given;
use wavetile_ir::interpret::{Array, reach};

use crate::autograd::{self, Autograd};
use crate::dlpack::{self, DataType, Exchange, Location};
use crate::{dtype_named, raise, refusal, site};

pub type Sizes = SmallVec<[u64; 4]>;

/// The widest access that a kernel makes, in bytes.
const ALIGNMENT: u64 = 16;

/// A class of tensors.
pub struct Kind {
    class: Py<PyType>,
    /// The quick way to its tensors and its stream.
    pub exchange: Option<&'static Exchange>,
    /// A `wavetile._frameworks.Framework`, or none if its tensors have no memory.
    framework: Option<Py<PyAny>>,
    /// Present if its tensors are PyTorch's.
    pub autograd: Option<Autograd>,
    /// Likewise, the class's method of this name.
    is_neg: Option<Py<PyAny>>,
    next: OnceLock<&'static Kind>,
}

/// The kinds that have been met, as a list that is read with no lock.
static KINDS: OnceLock<&Kind> = OnceLock::new();

impl Kind {
    /// Only a kind that has been described has one.
    pub fn framework<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.framework.as_ref().expect("its tensors have memory").bind(py)
    }

    /// The kind of a value whose class has been met before.
    #[inline]
    pub fn known(value: &Bound<PyAny>) -> Option<&'static Kind> {
        let mut kinds = std::iter::successors(KINDS.get().copied(), |kind| kind.next.get().copied());
        kinds.find(|kind| kind.class.as_ptr() == value.get_type_ptr().cast())
    }

    /// The kind of a value, if it is a tensor.
    fn of(value: &Bound<PyAny>) -> PyResult<Option<&'static Kind>> {
        if let Some(kind) = Kind::known(value) {
            return Ok(Some(kind));
        }
        let py = value.py();
        let class = value.get_type();
        if !class.hasattr(intern!(py, "__dlpack__"))? {
            return Ok(None);
        }
        let framework = py.import("wavetile._frameworks")?.call_method1("of_class", (&class,))?;
        let exchange = class.getattr_opt("__dlpack_c_exchange_api__")?.and_then(|capsule| {
            // SAFETY: a capsule of this name holds the table for as long as the process lives.
            unsafe { contents::<Exchange>(&capsule, dlpack::EXCHANGE) }
        });
        let autograd: Option<Autograd> =
            if framework.is_none() { None } else { framework.getattr("autograd")?.extract()? };
        let kind = &*Box::leak(Box::new(Kind {
            is_neg: autograd.as_ref().map(|_| class.getattr("is_neg").map(Bound::unbind)).transpose()?,
            class: class.unbind(),
            exchange: exchange.filter(|exchange| exchange.is_usable() && !framework.is_none()),
            autograd,
            framework: (!framework.is_none()).then(|| framework.unbind()),
            next: OnceLock::new(),
        }));
        let mut link = &KINDS;
        while link.set(kind).is_err() {
            link = &link.get().expect("it is full").next;
        }
        Ok(Some(kind))
    }
}

/// What a capsule of this name points to.
///
/// # Safety
/// That must be a `T` that lives for `'a`.
unsafe fn contents<'a, T>(capsule: &Bound<PyAny>, name: &std::ffi::CStr) -> Option<&'a T> {
    // SAFETY: any object may be asked whether it is a capsule.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
            .then(|| &*ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()).cast())
    }
}

/// A tensor of bytes, to be read as pairs of 4-bit elements.
#[pyclass(frozen, module = "wavetile._native")]
pub struct Packed {
    #[pyo3(get)]
    tensor: Py<PyAny>,
    dtype: DType,
}

#[pymethods]
impl Packed {
    #[new]
    fn new(tensor: Py<PyAny>, dtype: &str) -> PyResult<Packed> {
        let dtype = dtype_named(dtype)?;
        if dtype.bits() == 4 {
            Ok(Packed { tensor, dtype })
        } else {
            Err(refusal(format!("{dtype} is not a 4-bit type")))
        }
    }
}

/// The words that say all of a call's arguments that a kernel could be compiled for.
pub type Words = SmallVec<[u64; 96]>;

/// A tensor's first words, before its shape and strides.
pub const TENSOR_HEADER: usize = 3;
/// The low byte of the first of those.
pub const TENSOR_TAG: u8 = 0xFF;

/// A tensor as its framework describes it. That is all that a repeated call needs, and any other makes a [`View`] of it.
pub struct Described<'py> {
    pub object: Bound<'py, PyAny>,
    pub kind: &'static Kind,
    pub location: Location,
    pub address: u64,
    dtype: DataType,
    /// The 4-bit type that its bytes are to be read as.
    packed: Option<DType>,
    /// Where its shape, and then its strides, lie in the words.
    start: usize,
    rank: usize,
    is_read_only: bool,
    /// The capsule from `__dlpack__`. It is never consumed, so its own destructor tells the framework.
    loan: Option<Bound<'py, PyAny>>,
}

impl<'py> Described<'py> {
    /// If a value is a tensor, this adds its words.
    pub fn of(value: &Bound<'py, PyAny>, words: &mut Words) -> PyResult<Option<Described<'py>>> {
        if let Some(kind) = Kind::of(value)? {
            return Described::read(value, kind, words).map(Some);
        }
        let Ok(packed) = value.cast_exact::<Packed>() else { return Ok(None) };
        let Packed { tensor, dtype } = packed.get();
        let bytes = Described::of(tensor.bind(value.py()), words)?;
        let bytes = bytes.ok_or_else(|| refusal(format!("{tensor} is not a tensor")))?;
        words[bytes.start - TENSOR_HEADER] |= (1 + *dtype as u64) << 10;
        Ok(Some(Described { packed: Some(*dtype), ..bytes }))
    }

    /// The same for a tensor whose kind is known.
    #[inline(always)]
    pub fn read(
        object: &Bound<'py, PyAny>,
        kind: &'static Kind,
        words: &mut Words,
    ) -> PyResult<Described<'py>> {
        if let Some(is_neg) = &kind.is_neg
            && autograd::is_negated(object, is_neg)?
        {
            return Err(refusal("PyTorch has not yet negated this view's memory; pass its `resolve_neg()`"));
        }
        match kind.exchange {
            // SAFETY: it is the framework's description of the tensor.
            Some(exchange) => unsafe { Described::new(object, kind, &exchange.describe(object)?, words) },
            None => Described::export(object, kind, words),
        }
    }

    #[inline(never)]
    fn export(
        object: &Bound<'py, PyAny>,
        kind: &'static Kind,
        words: &mut Words,
    ) -> PyResult<Described<'py>> {
        let framework = kind.framework.as_ref().ok_or_else(|| refusal("this tensor has no memory"))?;
        let capsule = framework.bind(object.py()).call_method1(intern!(object.py(), "export"), (object,))?;
        // SAFETY: capsules of these names hold these structures while they live.
        let (tensor, flags) = unsafe {
            match contents::<dlpack::Versioned>(&capsule, dlpack::VERSIONED) {
                Some(managed) => (Some(&managed.tensor).filter(|_| managed.version[0] == 1), managed.flags),
                None => (contents::<dlpack::Tensor>(&capsule, dlpack::UNVERSIONED), 0),
            }
        };
        let tensor = tensor.ok_or_else(|| refusal("`__dlpack__` gave no tensor of DLPack 1 or earlier"))?;
        // SAFETY: it is the framework's description of the tensor.
        let described = unsafe { Described::new(object, kind, tensor, words)? };
        Ok(Described { is_read_only: flags & dlpack::READ_ONLY != 0, loan: Some(capsule), ..described })
    }

    /// # Safety
    /// `tensor` must describe `object`.
    #[inline(always)]
    unsafe fn new(
        object: &Bound<'py, PyAny>,
        kind: &'static Kind,
        tensor: &dlpack::Tensor,
        words: &mut Words,
    ) -> PyResult<Described<'py>> {
        let dlpack::Tensor { location, dtype, .. } = *tensor;
        let address = tensor.address();
        let rank = tensor.rank.clamp(0, u16::MAX.into()) as usize;
        let start = words.len() + TENSOR_HEADER;
        if start + 2 * rank > words.capacity() {
            words.reserve(TENSOR_HEADER + 2 * rank);
        }
        let mut dense = 1u64;
        let (mut is_contiguous, mut is_empty) = (true, false);
        for axis in (0..rank).rev() {
            // SAFETY: each array that there is has an entry for every axis.
            let (extent, stride) = unsafe {
                (
                    *tensor.shape.add(axis),
                    if tensor.strides.is_null() { dense as i64 } else { *tensor.strides.add(axis) },
                )
            };
            if extent < 0 || (extent > 1 && stride < 0) {
                return Err(refusal("no kernel takes a tensor with a negative stride; pass a copy"));
            }
            is_contiguous &= extent == 1 || stride as u64 == dense;
            is_empty |= extent == 0;
            dense = dense.wrapping_mul(extent.max(1) as u64);
            // SAFETY: room for both has been reserved.
            unsafe {
                words.as_mut_ptr().add(start + axis).write(extent as u64);
                words.as_mut_ptr().add(start + rank + axis).write(stride.unsigned_abs());
            }
        }
        let is_aligned = address.is_multiple_of(ALIGNMENT);
        if (address == 0 || !is_aligned) && !is_empty {
            check_address(dtype, address)?;
        }
        let flags = u64::from(is_contiguous | is_empty) << 8 | u64::from(is_aligned) << 9;
        let header: [u64; TENSOR_HEADER] = [
            u64::from(TENSOR_TAG) | flags | (rank as u64) << 16 | u64::from(dtype.word()) << 32,
            &raw const *kind as u64,
            (location.kind as u64) << 32 | u64::from(location.index as u32),
        ];
        // SAFETY: the header has its room, and with it all the new words are written.
        unsafe {
            words.as_mut_ptr().add(start - TENSOR_HEADER).cast::<[u64; TENSOR_HEADER]>().write(header);
            words.set_len(start + 2 * rank);
        }
        let object = object.clone();
        Ok(Described {
            object,
            kind,
            location,
            address,
            dtype,
            packed: None,
            start,
            rank,
            is_read_only: false,
            loan: None,
        })
    }

    /// `words` are those that it added its own to.
    pub fn view(&self, words: &[u64]) -> PyResult<View<'py>> {
        let (shape, strides) = words[self.start..][..2 * self.rank].split_at(self.rank);
        let mut view = View {
            object: self.object.clone(),
            kind: self.kind,
            location: match self.location.kind {
                dlpack::CPU | dlpack::CUDA_HOST | dlpack::ROCM_HOST => site::HOST,
                dlpack::CUDA_MANAGED => Location { kind: dlpack::CUDA, ..self.location },
                _ => self.location,
            },
            address: self.address,
            dtype: element_type(self.dtype)?,
            shape: Sizes::from_slice(shape),
            strides: Sizes::from_slice(strides),
            is_read_only: self.is_read_only,
            _loan: self.loan.clone(),
        };
        if view.dtype.bits() == 4 {
            view.split(view.dtype, true)?;
        }
        self.packed.iter().try_for_each(|dtype| view.unpack(*dtype))?;
        Ok(view)
    }
}

fn element_type(given: DataType) -> PyResult<DType> {
    given.dtype().ok_or_else(|| refusal(format!("no kernel takes elements of DLPack's {given:?}")))
}

#[inline(never)]
fn check_address(dtype: DataType, address: u64) -> PyResult<()> {
    let dtype = element_type(dtype)?;
    if address == 0 || !address.is_multiple_of(dtype.bits().div_ceil(8).into()) {
        return Err(refusal(format!("no kernel takes elements of {dtype} at the address {address:#x}")));
    }
    Ok(())
}

/// Where a tensor's elements are, for as long as this lives.
pub struct View<'py> {
    pub object: Bound<'py, PyAny>,
    pub kind: &'static Kind,
    pub location: Location,
    pub address: u64,
    pub dtype: DType,
    pub shape: Sizes,
    pub strides: Sizes,
    pub is_read_only: bool,
    _loan: Option<Bound<'py, PyAny>>,
}

impl<'py> View<'py> {
    /// The view of a value, if it is a tensor.
    pub fn of(value: &Bound<'py, PyAny>) -> PyResult<Option<View<'py>>> {
        let mut words = Words::new();
        Described::of(value, &mut words)?.map(|described| described.view(&words)).transpose()
    }

    /// The view of a tensor that holds `dtype`, in pairs if that has 4 bits.
    pub fn holding(value: &Bound<'py, PyAny>, dtype: DType) -> PyResult<View<'py>> {
        let mut view = View::of(value)?.ok_or_else(|| refusal(format!("{value} is not a tensor")))?;
        view.unpack(dtype).map(|()| view)
    }

    /// Takes bytes for pairs of elements, if `dtype` has 4 bits.
    pub fn unpack(&mut self, dtype: DType) -> PyResult<()> {
        if dtype.bits() != 4 || self.dtype == dtype {
            return Ok(());
        }
        self.split(dtype, matches!(self.dtype, DType::U8 | DType::I8))
    }

    /// Makes each byte two elements along the last axis.
    fn split(&mut self, dtype: DType, has_bytes: bool) -> PyResult<()> {
        let (Some(extent), Some((last, outer)), true) =
            (self.shape.last_mut(), self.strides.split_last_mut(), has_bytes)
        else {
            return Err(refusal(format!("{dtype} comes in rows of bytes, two elements to each")));
        };
        if *extent > 1 && *last != 1 {
            return Err(refusal(format!("the rows of a tensor of {dtype} must be contiguous")));
        }
        (self.dtype, *extent, *last) = (dtype, *extent * 2, 1);
        outer.iter_mut().for_each(|stride| *stride *= 2);
        Ok(())
    }

    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let dense = |dense: u64, (&extent, &stride)| {
            (extent == 1 || stride == dense).then(|| dense.wrapping_mul(extent))
        };
        axes.try_fold(1, dense).is_some() || self.shape.contains(&0)
    }

    pub fn is_aligned(&self) -> bool {
        self.address.is_multiple_of(ALIGNMENT)
    }

    /// The bytes from its first element to its last.
    pub fn span(&self) -> u64 {
        self.dtype.bytes_of(reach(&self.shape, &self.strides)).unwrap_or(u64::MAX)
    }

    pub fn given(&self) -> Given<'_> {
        Given { dtype: self.dtype, shape: &self.shape, strides: Some(&self.strides) }
    }

    pub fn framework(&self) -> &Bound<'py, PyAny> {
        self.kind.framework(self.object.py())
    }

    /// The stream that its framework now works on.
    pub fn stream(&self, device: &Device) -> PyResult<Stream> {
        let Some(exchange) = self.kind.exchange else { return current_stream(self.framework(), device) };
        let raw = exchange.stream(self.object.py(), self.location)?;
        // SAFETY: frameworks keep their streams.
        unsafe { device.borrow_stream(raw) }.map_err(raise)
    }

    /// The same elements at `address` on a device.
    ///
    /// # Safety
    /// They must be there until the work on them is done.
    pub unsafe fn borrow(&self, device: &Device, address: u64) -> PyResult<Tensor> {
        // SAFETY: the caller vouches for the memory.
        unsafe { device.borrow_tensor(address, self.dtype, &self.shape, Some(&self.strides), ()) }
            .map_err(raise)
    }

    /// A contiguous copy of what it holds once its stream's work is done.
    pub fn download(&self) -> PyResult<HostTensor> {
        if self.location != site::HOST {
            let device = site::gpu(self.location)?;
            // SAFETY: the object outlives the download.
            let (stream, tensor) = (self.stream(&device)?, unsafe { self.borrow(&device, self.address)? });
            return self
                .object
                .py()
                .detach(|| stream.synchronize().and_then(|()| tensor.download()))
                .map_err(raise);
        }
        // SAFETY: the span is the tensor's own.
        let mut bytes = unsafe { host_bytes(self.address, self.span()) }.to_vec();
        if !self.is_contiguous() {
            let spread = Array {
                dtype: self.dtype,
                shape: self.shape.to_vec(),
                strides: Some(self.strides.to_vec()),
                bytes,
            };
            bytes = Array::from_bits(self.dtype, &self.shape, spread.bits()).bytes;
        }
        HostTensor::from_bytes(self.dtype, &self.shape, bytes).map_err(raise)
    }
}

/// Asks a `Framework` for its stream.
pub fn current_stream(framework: &Bound<PyAny>, device: &Device) -> PyResult<Stream> {
    let raw: usize =
        framework.call_method1(intern!(framework.py(), "stream"), (device.ordinal(),))?.extract()?;
    // SAFETY: frameworks keep their streams, and zero is the driver's own.
    unsafe { device.borrow_stream(raw as *mut c_void) }.map_err(raise)
}

/// # Safety
/// The bytes must be readable for `'a`.
pub unsafe fn host_bytes<'a>(address: u64, length: u64) -> &'a [u8] {
    let start = if length == 0 { std::ptr::dangling() } else { address as *const u8 };
    // SAFETY: the caller vouches for any bytes that there are.
    unsafe { std::slice::from_raw_parts(start, length as usize) }
}

/// The fields of a `wavetile._call.Layout`, and the location, the framework and the address, of a tensor. Anything else has none.
#[pyfunction]
pub fn describe<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(view) = View::of(value)? else { return Ok(None) };
    let strides = (!view.is_contiguous()).then(|| view.strides.to_vec());
    let layout = (view.dtype.name(), view.shape.to_vec(), strides, view.is_aligned());
    let location = (view.location.kind, view.location.index);
    Ok(Some((layout, location, view.framework(), view.address).into_pyobject(value.py())?.into_any()))
}
