//! What each library with entry points for C needs: pointers that may be null, and a stop for panics.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, ErrorKind, Result};

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// A text for C, without any zero bytes.
pub fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}

/// Why this thread's last entry point to fail did so. It is never null.
pub fn message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs an entry point's body. Its error, or its panic, becomes this thread's message. A panic is `Err(None)`.
pub fn guard<E: Display>(body: impl FnOnce() -> Result<(), E>) -> Result<(), Option<E>> {
    let (text, error) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => (error.to_string(), Some(error)),
        Err(panic) => {
            let text =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (format!("a bug in wavetile: {}", text.unwrap_or("a panic")), None)
        }
    };
    _ = MESSAGE.try_with(|message| message.replace(c_text(text)));
    Err(error)
}

/// An argument that is refused.
pub fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Argument, message)
}

/// The value behind a pointer that must not be null.
pub fn need<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| refusal(format!("`{name}` is null")))
}

/// A place for a result, which need not be initialised.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Nothing is made unless there is a place for it.
    pub fn fill<E: From<Error>>(self, make: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        need((!self.0.is_null()).then_some(()), "the place for the result")?;
        // SAFETY: only C makes one, and its header asks it for a place of this type.
        make().map(|value| unsafe { self.0.write(value) })
    }

    /// Fills it with a value that is at hand.
    pub fn set(self, value: T) -> Result<()> {
        self.fill(|| Ok(value))
    }

    /// The place of an array's element.
    ///
    /// # Safety
    /// The array must have that element.
    pub unsafe fn at(&self, index: usize) -> Out<T> {
        Out(if self.0.is_null() { self.0 } else { self.0.wrapping_add(index) })
    }
}

/// An array of C's.
///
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
