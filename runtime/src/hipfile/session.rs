//! Owned forms of hipFile's driver and file handles.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use super::{
    Api, Descr, HANDLE_TYPE_OPAQUE_FD, HIP_DRIVER_ERROR, MAX_TRANSFER, OsHandle, SUCCESS, Status, cufile,
};
use crate::driver::{Handle, copy_text};
use crate::error::{ensure, error};
use crate::{Device, Error, Result};

/// A reference to hipFile's driver, which forgets all files and buffers when the last one goes. Clones share it.
#[derive(Clone)]
pub struct Session(Arc<Opened>);

struct Opened(&'static Api);

/// A file that hipFile can read and write, from any thread.
pub struct FileHandle {
    pub(super) raw: Handle,
    /// hipFile refuses a descriptor that is registered already, so each handle has its own.
    _file: File,
    pub(super) session: Session,
}

impl Session {
    /// Opens the driver. That succeeds even where no file could be read directly.
    ///
    /// # Safety
    /// The table's functions must do what hipFile's do.
    pub unsafe fn open(api: &'static Api) -> Result<Session> {
        // SAFETY: it takes no arguments.
        check(api, "opening hipFile", unsafe { (api.driver_open)() })?;
        Ok(Session(Arc::new(Opened(api))))
    }

    /// The library that reads files into this device's memory, if it is installed and safe to use there.
    pub fn of(device: &Device) -> Result<Session> {
        let context = device.context();
        let api = context.run(|driver| driver.direct_files().map_err(|reason| error!(Driver, "{reason}")))?;
        ensure!(
            !device.target().starts_with("gfx12") || Session::forbids_fallback(),
            Driver,
            "hipFile's fallback can reset an RDNA 4 GPU; set HIPFILE_ALLOW_COMPAT_MODE=false to use hipFile"
        );
        // SAFETY: the table is the installed library's, or one that the maker of the device vouched for.
        context.run(|_| unsafe { Session::open(api) })
    }

    /// Whether hipFile has been told to refuse what it cannot do directly.
    pub(crate) fn forbids_fallback() -> bool {
        std::env::var("HIPFILE_ALLOW_COMPAT_MODE").is_ok_and(|value| value.eq_ignore_ascii_case("false"))
    }

    /// `hipFile` or `cuFile`.
    pub fn name(&self) -> &'static str {
        self.api().name()
    }

    pub(super) fn api(&self) -> &'static Api {
        self.0.0
    }

    /// Registers a file, which may be open with or without `O_DIRECT`.
    pub fn register(&self, file: &File) -> Result<FileHandle> {
        let file = file.try_clone().map_err(|cause| Error::system("cannot copy a file descriptor", cause))?;
        let mut descr =
            Descr { kind: HANDLE_TYPE_OPAQUE_FD, handle: OsHandle { fd: file.as_raw_fd() }, fs_ops: null() };
        let mut raw = null_mut();
        // SAFETY: both pointers are to locals, and the descriptor stays open for as long as the handle.
        let status = unsafe { (self.api().handle_register)(&mut raw, &mut descr) };
        check(self.api(), "registering the file with hipFile", status)?;
        Ok(FileHandle { raw: Handle(raw), _file: file, session: self.clone() })
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: this undoes our own opening, after all that was registered through it has gone.
        unsafe { (self.0.driver_close)() };
    }
}

impl FileHandle {
    /// Reads exactly `bytes` from `offset` in the file to `address`, however many calls that takes.
    ///
    /// # Safety
    /// The range must be memory of the current device that nothing else is using.
    pub(crate) unsafe fn read_exact(&self, offset: u64, address: u64, bytes: u64) -> Result<()> {
        let api = self.session.api();
        self.transfer("read", offset, bytes, |size, at, done| {
            // SAFETY: the handle is live, and the caller vouches for the memory.
            unsafe { (api.read)(self.raw.0, address as _, size, at, done) }
        })
    }

    /// Writes all `bytes` from `address` to `offset` in the file.
    ///
    /// # Safety
    /// The range must be memory of the current device that nothing is writing.
    pub(crate) unsafe fn write_all(&self, offset: u64, address: u64, bytes: u64) -> Result<()> {
        let api = self.session.api();
        self.transfer("write", offset, bytes, |size, at, done| {
            // SAFETY: the handle is live, and the caller vouches for the memory.
            unsafe { (api.write)(self.raw.0, address as _, size, at, done) }
        })
    }

    /// Repeats `step(size, file offset, buffer offset)` until all is moved.
    fn transfer(
        &self,
        doing: &str,
        offset: u64,
        bytes: u64,
        step: impl Fn(usize, i64, i64) -> isize,
    ) -> Result<()> {
        let (doing, mut done) = (&format!("{}'s {doing}", self.session.api().name()), 0);
        while done < bytes {
            let size = MAX_TRANSFER.min((bytes - done) as usize);
            // A negated HIP error 1 is also -1, and only a cleared errno tells the two apart.
            // SAFETY: errno is this thread's own.
            unsafe { *libc::__errno_location() = 0 };
            let result = step(size, (offset + done) as i64, done as i64);
            let errno = io::Error::last_os_error();
            match (result, errno.raw_os_error()) {
                (-1, Some(libc::EINTR)) => {}
                (-1, Some(1..)) => return Err(error!(Io, "{doing} failed: {errno}")),
                _ => done += moved(self.session.api(), doing, result, size)?,
            }
            ensure!(result != 0, Io, "{doing} stopped after {done} of {bytes} bytes");
        }
        Ok(())
    }
}

impl Drop for FileHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and no transfer borrows it.
        unsafe { (self.session.api().handle_deregister)(self.raw.0) };
    }
}

/// The bytes that a transfer of `asked` moved, from a result that may be a negated error of hipFile's or HIP's.
pub(super) fn moved(api: &Api, doing: &str, result: isize, asked: usize) -> Result<u64> {
    let code = c_int::try_from(result.unsigned_abs()).unwrap_or(c_int::MAX);
    match result {
        ..=-5001 => Err(refusal(api, doing, Status { err: code, hip_drv_err: 0 })),
        -5000..0 => Err(refusal(api, doing, Status { err: HIP_DRIVER_ERROR, hip_drv_err: code })),
        _ if result as usize > asked => {
            Err(error!(Driver, "{doing} claims {result} bytes of the {asked} asked for"))
        }
        _ => Ok(result as u64),
    }
}

pub(super) fn check(api: &Api, doing: &str, status: Status) -> Result<()> {
    if status.err == SUCCESS { Ok(()) } else { Err(refusal(api, doing, status)) }
}

fn refusal(api: &Api, doing: &str, Status { err, hip_drv_err }: Status) -> Error {
    // SAFETY: it gives null or a string that the library keeps.
    let text = unsafe { copy_text((api.get_op_error_string)(err)) }.map(|text| format!(": {text}"));
    let driver = if cufile::is_table(api) { "CUDA" } else { "HIP" };
    let cause = if hip_drv_err == 0 { String::new() } else { format!(" ({driver} error {hip_drv_err})") };
    let doing = doing.replace("hipFile", api.name());
    error!(Driver, "{doing} failed with error {err}{}{cause}", text.unwrap_or_default())
}
