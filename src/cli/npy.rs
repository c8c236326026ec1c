//! NumPy's `.npy` files: versions 1 to 3, in either byte order and either order of dimensions.

use wavetile_ir::bind::{contiguous_strides, tuple};
use wavetile_ir::interpret::Array;

use crate::{DType, HostTensor};

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit on the dimensions of an array.
const MAX_RANK: usize = 64;

/// The types that both NumPy and wavetile have.
const CODES: [(DType, &str); 12] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::U8, "u1"),
    (DType::I16, "i2"),
    (DType::U16, "u2"),
    (DType::I32, "i4"),
    (DType::U32, "u4"),
    (DType::I64, "i8"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

/// The file for a tensor, or `None` if NumPy lacks its type.
pub fn write(tensor: &HostTensor) -> Option<Vec<u8>> {
    let (_, code) = CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype())?;
    let order = if tensor.dtype().bits() == 8 { '|' } else { '<' };
    let header =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {}, }}", tuple(tensor.shape()));
    // The data starts at a multiple of 64 bytes, after 10 of preamble and a header that ends in a newline.
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    let header = format!("{header:0$}\n", length - 1);
    Some([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes(), tensor.bytes()].concat())
}

/// The tensor in a file, or what is wrong with it.
pub fn read(file: &[u8]) -> Result<HostTensor, String> {
    let rest = file.strip_prefix(MAGIC).ok_or("it is not a .npy file")?;
    let (length, rest) = match *rest {
        [1, _, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        [version @ (0 | 4..), ..] => {
            return Err(format!("it is .npy version {version}, and wavetile reads 1 to 3"));
        }
        _ => (usize::MAX, rest),
    };
    let (header, data) = rest.split_at_checked(length).ok_or("it ends inside its header")?;
    let header: String = String::from_utf8_lossy(header).replace('"', "'").split_whitespace().collect();
    let field = |key: &str, open: &str, close: &[char]| {
        let value =
            header.split_once(&format!("'{key}':{open}")).and_then(|(_, rest)| rest.split_once(close));
        value.map(|(value, _)| value).ok_or_else(|| format!("its header has no plain `{key}`"))
    };
    let descr = field("descr", "'", &['\''])?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let unknown =
        || format!("wavetile has no type for NumPy's `{descr}`; bfloat16 and float8 come in .safetensors");
    let (dtype, _) = *CODES.iter().find(|(_, known)| *known == code).ok_or_else(unknown)?;
    let extents = field("shape", "(", &[')'])?.split_terminator(',');
    let shape: Option<Vec<u64>> = extents.map(|extent| extent.trim_end_matches('L').parse().ok()).collect();
    let shape = shape.filter(|shape| shape.len() <= MAX_RANK).ok_or("the shape in its header is not one")?;
    let size = dtype.bits() as usize / 8;
    let needed = shape.iter().fold(size as u128, |bytes, &extent| bytes.saturating_mul(extent.into()));
    if needed != data.len() as u128 {
        let (shape, has) = (tuple(&shape), data.len());
        return Err(format!(
            "{dtype} of shape {shape} takes {needed} bytes, and it has {has} after its header"
        ));
    }
    let mut bytes = data.to_vec();
    if descr.starts_with('>') {
        bytes.chunks_mut(size).for_each(<[u8]>::reverse);
    }
    if field("fortran_order", "", &[',', '}'])?.to_lowercase().parse().map_err(|_| "its header is damaged")? {
        let mut strides = contiguous_strides(&shape.iter().rev().copied().collect::<Vec<_>>());
        strides.reverse();
        let columns = Array { dtype, shape: shape.clone(), strides: Some(strides), bytes };
        bytes = Array::from_bits(dtype, &shape, columns.bits()).bytes;
    }
    HostTensor::from_bytes(dtype, &shape, bytes).map_err(|error| error.to_string())
}
