//! What crosses between C and Rust: statuses, messages, pointers, and the names of types.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use wavetile_runtime::internal::error;
use wavetile_runtime::{Error, ErrorKind, Result};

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

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

pub fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}

pub fn message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs an entry point's body. Its error, or its panic, becomes a status and this thread's message.
pub fn guard(body: impl FnOnce() -> Result<()>) -> i32 {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return 0,
        Ok(Err(error)) => {
            let place = STATUSES.iter().position(|(_, kind)| *kind == error.kind());
            (place.map_or(INTERNAL, |place| place as i32 + 2), error.to_string())
        }
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (INTERNAL, format!("a bug in wavetile: {}", text.unwrap_or("a panic")))
        }
    };
    _ = MESSAGE.try_with(|message| message.replace(c_text(text)));
    status
}

pub fn refusal(message: impl Into<String>) -> Error {
    error(ErrorKind::Argument, message)
}

/// The value behind a pointer that must not be null.
pub fn need<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| refusal(format!("`{name}` is null")))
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

/// A place for a result, which need not be initialised.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Nothing is made unless there is a place for it.
    pub fn fill(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        need((!self.0.is_null()).then_some(()), "the place for the result")?;
        // SAFETY: only C makes one, and the header asks it for a place of this type.
        make().map(|value| unsafe { self.0.write(value) })
    }

    /// The place of an array's element.
    ///
    /// # Safety
    /// The array must have that element.
    pub unsafe fn at(&self, index: usize) -> Out<T> {
        Out(if self.0.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }
}

/// # Safety
/// Unless `count` is zero or `start` is null, it must point to that many values for the whole call.
pub unsafe fn items<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    need((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// A type as C writes it before a name.
pub trait Spelled {
    fn spelling() -> String;
}

macro_rules! spell {
    ($($(for<$inner:ident>)? ($type:ty) => $spelling:expr;)*) => {$(
        impl$(<$inner: $crate::border::Spelled>)? $crate::border::Spelled for $type {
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
                $crate::border::guard(|| $body)
            }
        )*

        fn declarations() -> Vec<String> {
            use $crate::border::Spelled;
            vec![$({
                let parameters = [$(<$type>::spelling() + stringify!($parameter)),*].join(", ");
                format!("{}wt_status {}({parameters});\n", concat!($("//", $doc, "\n"),*), stringify!($name))
            }),*]
        }
    };
}

pub(crate) use exports;
