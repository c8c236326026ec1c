//! The runtime's one error type.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use wavetile_ir::bind::BindError;
use wavetile_ir::spelling;

/// A result whose error is the runtime's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed: a [kind](Error::kind) for programs, and a message for people.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Contents>);

/// Boxed, so that a `Result<()>` fits in a register.
#[derive(Clone, PartialEq, Eq)]
struct Contents {
    kind: ErrorKind,
    message: String,
    cause: Option<Cause>,
}

type Foreign = Box<dyn std::error::Error + Send + Sync>;

/// The error behind one of ours. It is only ever read, so a panic cannot leave it half changed.
#[derive(Clone)]
struct Cause(Arc<AssertUnwindSafe<Foreign>>);

impl PartialEq for Cause {
    fn eq(&self, other: &Cause) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

impl Eq for Cause {}

/// The sorts of [`Error`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The compiler refused a script or a function. The message quotes the line.
    Compile,
    /// There is no driver, or no GPU with that ordinal.
    NoDevice,
    /// An argument has the wrong name, type, shape, layout, value or device.
    Argument,
    /// A target is unknown, or the module has no code that suits the device.
    Target,
    /// A module or bundle is damaged, or newer than this release.
    Module,
    /// A checkpoint is damaged, has changed, or does not hold the weights that a function was compiled for.
    Weights,
    /// A file could not be read or written.
    Io,
    /// The device's memory or the weights' budget is too small. The device can still be used.
    OutOfMemory,
    /// A kernel faulted. From then on, every use of the device gives this error.
    Fault,
    /// An `assert` in a kernel failed. The message names its line. The calling thread's next wait or call gives
    /// this error, once, and the device can still be used.
    Assertion,
    /// A wait passed the device's time limit. The work may still finish.
    Timeout,
    /// The device was opened before `fork`, and this is the child.
    Forked,
    /// The driver refused for some other reason.
    Driver,
    /// An error of the caller's own, from [`Error::other`].
    Other,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Box::new(Contents { kind, message: message.into(), cause: None }))
    }

    /// Wraps an error of your own, so that it can pass through code that returns this type. It prints as `cause`
    /// does, and [`source`](std::error::Error::source) gives `cause` back.
    ///
    /// ```
    /// use std::error::Error as _;
    /// use wavetile_runtime::{Error, ErrorKind};
    ///
    /// let error = "many".parse::<u32>().map_err(Error::other).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Other);
    /// assert!(error.source().unwrap().is::<std::num::ParseIntError>());
    /// ```
    pub fn other(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::from_cause(ErrorKind::Other, cause.into())
    }

    /// An error that prints as its cause does.
    fn from_cause(kind: ErrorKind, cause: Foreign) -> Error {
        let mut error = Error::new(kind, cause.to_string());
        error.0.cause = Some(Cause(Arc::new(AssertUnwindSafe(cause))));
        error
    }

    /// `cannot read `path`: cause`, where `verb` is "read".
    pub(crate) fn io(verb: &str, path: &Path, cause: impl fmt::Display) -> Error {
        error!(Io, "cannot {verb} `{}`: {cause}", path.display())
    }

    /// Says what was being done: `doing: message`.
    pub(crate) fn during(mut self, doing: impl fmt::Display) -> Error {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

/// An [`Error`] of the given kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($($error)+));
        }
    };
}

pub(crate) use {ensure, error};

/// `; the nearest is `name``, or nothing where there are no names.
pub fn suggestion<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    spelling::nearest(wanted, names).map(|name| format!("; the nearest is `{name}`")).unwrap_or_default()
}

#[doc(hidden)]
impl From<BindError> for Error {
    fn from(error: BindError) -> Error {
        Error::new(ErrorKind::Argument, error.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Keeps the lines of a long report, since this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_ref().map(|Cause(cause)| &*cause.0 as _)
    }
}
