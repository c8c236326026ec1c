//! What crosses between C and Rust: statuses, strings, and the names of types.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use wavetile_runtime::internal::ffi;
pub use wavetile_runtime::internal::ffi::{Out, c_text, items, message, need, refusal};
use wavetile_runtime::{ErrorKind, Result};

/// Each status but success and a bug, by its name in C. Its value is its place, from 2.
pub const STATUSES: [(&str, ErrorKind); 12] = [
    ("NO_DEVICE", ErrorKind::NoDevice),
    ("ARGUMENT", ErrorKind::Argument),
    ("TARGET", ErrorKind::Target),
    ("MODULE", ErrorKind::Module),
    ("WEIGHTS", ErrorKind::Weights),
    ("IO", ErrorKind::Io),
    ("OUT_OF_MEMORY", ErrorKind::OutOfMemory),
    ("FAULT", ErrorKind::Fault),
    ("ASSERTION", ErrorKind::Assertion),
    ("TIMEOUT", ErrorKind::Timeout),
    ("FORKED", ErrorKind::Forked),
    ("DRIVER", ErrorKind::Driver),
];
const INTERNAL: i32 = 1;

/// Runs an entry point's body, and gives its status.
pub fn guard(body: impl FnOnce() -> Result<()>) -> i32 {
    let Err(error) = ffi::guard(body) else { return 0 };
    let place = error.and_then(|error| STATUSES.iter().position(|(_, kind)| *kind == error.kind()));
    place.map_or(INTERNAL, |place| place as i32 + 2)
}

/// A string that ends in a zero byte, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: only C makes one, and the header asks it for a string that lasts through the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn optional(&self) -> Option<String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn path(&self) -> Result<&Path> {
        need(self.bytes(), "path").map(|bytes| OsStr::from_bytes(bytes).as_ref())
    }
}

/// A type as C writes it before a name.
pub trait Spelled {
    fn spelling() -> String;
}

macro_rules! spell {
    ($($(for<$inner:ident>)? ($type:ty) => $spelling:expr;)*) => {$(
        impl$(<$inner: $crate::ffi::Spelled>)? $crate::ffi::Spelled for $type {
            fn spelling() -> String {
                $spelling.into()
            }
        }
    )*};
}

pub(crate) use spell;

spell! {
    (u32) => "uint32_t ";
    (u64) => "uint64_t ";
    (i64) => "int64_t ";
    (usize) => "size_t ";
    (f64) => "double ";
    (c_char) => "char ";
    (c_void) => "void ";
    (Text) => "const char *";
    for<T> (*const T) => format!("const {}*", T::spelling());
    for<T> (Option<&T>) => format!("const {}*", T::spelling());
    for<T> (*mut T) => T::spelling() + "*";
    for<T> (Option<&mut T>) => T::spelling() + "*";
    for<T> (Option<Box<T>>) => T::spelling() + "*";
    for<T> (Box<T>) => T::spelling() + "*";
    for<T> (Out<T>) => T::spelling() + "*";
}

/// Defines entry points that give a status, and `declarations`, their part of the header.
macro_rules! exports {
    ($($(#[doc = $doc:literal])* fn $name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($parameter: $type),*) -> i32 {
                $crate::ffi::guard(|| $body)
            }
        )*

        fn declarations() -> Vec<String> {
            use $crate::ffi::Spelled;
            vec![$({
                let parameters = [$(<$type>::spelling() + stringify!($parameter)),*].join(", ");
                format!("{}wt_status {}({parameters});\n", concat!($("//", $doc, "\n"),*), stringify!($name))
            }),*]
        }
    };
}

pub(crate) use exports;
