//! The runtime's one error type.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use wavetile_ir::bind::BindError;
use wavetile_ir::{Diagnostic, Sources, spelling};

use crate::Span;

/// A result whose error is the runtime's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed: a [kind](Error::kind) for programs, and a report for people, which it prints as.
///
/// The report's [message](Error::message), [span](Error::span) and [help](Error::help) can be had apart. If a file
/// could not be read or written, [`source`](std::error::Error::source) gives the cause.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Contents>);

/// Boxed, so that a `Result<()>` fits in a register.
#[derive(Clone, PartialEq, Eq)]
struct Contents {
    kind: ErrorKind,
    /// All that it prints as.
    report: String,
    /// The bare message, if the report has more.
    message: Option<String>,
    span: Option<Span>,
    help: Option<String>,
    cause: Option<Cause>,
}

pub(crate) type Foreign = Box<dyn std::error::Error + Send + Sync>;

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
    /// A kernel faulted. From then on, every use of the device gives this error. What the interpreter finds, and a
    /// result that differs from the interpreter's, are of this kind too, but do the device no harm.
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
        let report = message.into();
        Error(Box::new(Contents { kind, report, message: None, span: None, help: None, cause: None }))
    }

    /// An error whose report may end in a place, as a failed assertion's does.
    #[cold]
    pub(crate) fn placed(kind: ErrorKind, report: &str) -> Error {
        let mut error = Error::new(kind, report);
        if let Some((message, span)) = Span::split_off(report) {
            (error.0.message, error.0.span) = (Some(message.to_owned()), Some(span));
        }
        error
    }

    /// A diagnostic as an error, whose reader adds its own `error: `.
    pub(crate) fn diagnosed(kind: ErrorKind, fault: &Diagnostic, sources: &Sources) -> Error {
        let Contents { message, span, .. } = *Error::placed(kind, &fault.message).0;
        let report = fault.render(sources);
        Error(Box::new(Contents {
            kind,
            report: report.strip_prefix("error: ").unwrap_or(&report).to_owned(),
            message: message.or_else(|| Some(fault.message.clone())),
            span: fault.labels.iter().find_map(|(span, _)| Span::resolve(*span, sources)).or(span),
            help: fault.help.clone(),
            cause: None,
        }))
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
        Error::caused(ErrorKind::Other, cause)
    }

    /// An error that prints as its cause does.
    pub(crate) fn caused(kind: ErrorKind, cause: impl Into<Foreign>) -> Error {
        let cause = cause.into();
        let mut error = Error::new(kind, cause.to_string());
        error.0.cause = Some(Cause(Arc::new(AssertUnwindSafe(cause))));
        error
    }

    /// `cannot read `path`: cause`, where `verb` is "read".
    pub(crate) fn io(verb: &str, path: &Path, cause: impl Into<Foreign>) -> Error {
        Error::caused(ErrorKind::Io, cause).during(format_args!("cannot {verb} `{}`", path.display()))
    }

    /// `doing: cause`, for a refusal of the operating system's that concerns no one file.
    pub(crate) fn system(doing: &str, cause: std::io::Error) -> Error {
        Error::caused(ErrorKind::Io, cause).during(doing)
    }

    /// Says what was being done: `doing: message`.
    pub(crate) fn during(mut self, doing: impl fmt::Display) -> Error {
        self.0.report = format!("{doing}: {}", self.0.report);
        self
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What is wrong, without the place, the quoted lines and the help.
    pub fn message(&self) -> &str {
        self.0.message.as_ref().unwrap_or(&self.0.report)
    }

    /// The code that is to blame, for a compile error, a fault that the interpreter found, or a failed assertion.
    pub fn span(&self) -> Option<&Span> {
        self.0.span.as_ref()
    }

    /// What to do about it, if the compiler or the interpreter has advice.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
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
        f.write_str(&self.0.report)
    }
}

/// Keeps the lines of a long report, since this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.report)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_ref().map(|Cause(cause)| &*cause.0 as _)
    }
}
