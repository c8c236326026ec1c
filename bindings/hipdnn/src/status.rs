//! What hipDNN is told besides results: statuses, and lines for its log.

use std::ffi::{c_char, c_int};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use wavetile::{Error, ErrorKind};
use wavetile_runtime::internal::ffi::c_text;

/// `hipdnnPluginStatus_t`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub enum Status {
    Success,
    BadParam,
    InvalidValue,
    InternalError,
    AllocFailed,
    NotApplicable,
    NotInitialized,
}

#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Failure {
    /// Says what it is about: `subject: message`.
    pub fn about(self, subject: impl fmt::Display) -> Failure {
        Failure { message: format!("{subject}: {self}"), ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let status = match error.kind() {
            ErrorKind::Argument => Status::BadParam,
            ErrorKind::OutOfMemory => Status::AllocFailed,
            ErrorKind::NoDevice => Status::NotInitialized,
            _ => Status::InternalError,
        };
        Failure { status, message: error.to_string() }
    }
}

/// A [`Failure`] with this status and a formatted message.
macro_rules! failure {
    ($status:ident, $($format:tt)+) => {
        $crate::status::Failure { status: $crate::status::Status::$status, message: format!($($format)+) }
    };
}

/// Declines the graph, with a reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::status::failure!(NotApplicable, $($reason)+));
        }
    };
}

pub(crate) use {failure, require};

/// Values of `hipdnnSeverity_t`.
pub const INFO: c_int = 0;
pub const ERROR: c_int = 2;
pub const OFF: c_int = 4;

pub type Callback = unsafe extern "C" fn(c_int, *const c_char);

#[derive(Clone, Copy)]
pub struct Log {
    pub callback: Option<Callback>,
    pub level: c_int,
}

static LOG: Mutex<Log> = Mutex::new(Log { callback: None, level: INFO });

pub fn with_log<T>(work: impl FnOnce(&mut Log) -> T) -> T {
    work(&mut LOG.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn log(severity: c_int, message: impl fmt::Display) {
    if let Log { callback: Some(callback), level } = with_log(|log| *log)
        && severity >= level
    {
        let line = c_text(format_args!("[wavetile] {message}"));
        // SAFETY: hipDNN gave this function, which takes a string for the length of the call.
        unsafe { callback(severity, line.as_ptr()) }
    }
}
