//! hipFile's version, properties and parameters. On AMD's releases so far, all but the version and the count
//! of users answer with error 5030.

use std::ffi::{CString, c_int};

use super::session::check;
use super::{DriverProps, Session};
use crate::Result;
use crate::driver::text_in;
use crate::error::error;

/// Calls an entry point whose pointers, if any, are all to locals, and checks its status.
macro_rules! call {
    ($session:expr, $doing:literal, $function:ident($($argument:expr),*)) => {
        // SAFETY: the table holds hipFile's functions, and each pointer is to a local with room for the answer.
        check($session.api(), $doing, unsafe { ($session.api().$function)($($argument),*) })
    };
}

/// A limit of hipFile's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The largest direct request.
    DirectIo,
    /// The bounce buffers on a device.
    Cache,
    /// Pinned device memory.
    PinnedMemory,
}

impl Session {
    /// The library's major, minor and patch numbers.
    pub fn version(&self) -> Result<[u32; 3]> {
        let [mut major, mut minor, mut patch] = [0; 3];
        call!(self, "asking for hipFile's version", get_version(&mut major, &mut minor, &mut patch))?;
        Ok([major, minor, patch])
    }

    /// How many times the driver is open in this process.
    pub fn use_count(&self) -> i64 {
        // SAFETY: it takes no arguments.
        unsafe { (self.api().use_count)() }
    }

    /// The driver's limits and features.
    pub fn properties(&self) -> Result<DriverProps> {
        let mut properties = DriverProps::default();
        call!(self, "asking for hipFile's properties", driver_get_properties(&mut properties))?;
        Ok(properties)
    }

    /// Polls for requests up to this size, or for none.
    pub fn set_polling(&self, threshold: Option<usize>) -> Result<()> {
        call!(
            self,
            "setting hipFile's polling",
            driver_set_poll_mode(threshold.is_some(), threshold.unwrap_or(0))
        )
    }

    /// Sets one of the driver's limits.
    pub fn set_limit(&self, limit: Limit, size: usize) -> Result<()> {
        match limit {
            Limit::DirectIo => {
                call!(self, "limiting hipFile's requests", driver_set_max_direct_io_size(size))
            }
            Limit::Cache => call!(self, "limiting hipFile's cache", driver_set_max_cache_size(size)),
            Limit::PinnedMemory => {
                call!(self, "limiting hipFile's pinning", driver_set_max_pinned_mem_size(size))
            }
        }
    }

    /// A numeric parameter, by its place in `hipFileSizeTConfigParameter_t`.
    pub fn size_parameter(&self, selector: c_int) -> Result<usize> {
        let mut value = 0;
        call!(self, "reading a parameter of hipFile", get_parameter_size_t(selector, &mut value))
            .map(|()| value)
    }

    /// A switch, by its place in `hipFileBoolConfigParameter_t`.
    pub fn bool_parameter(&self, selector: c_int) -> Result<bool> {
        let mut value = false;
        call!(self, "reading a parameter of hipFile", get_parameter_bool(selector, &mut value))
            .map(|()| value)
    }

    /// A text of up to 4,095 bytes, by its place in `hipFileStringConfigParameter_t`.
    pub fn string_parameter(&self, selector: c_int) -> Result<String> {
        let mut value = [0u8; 4096];
        call!(
            self,
            "reading a parameter of hipFile",
            get_parameter_string(selector, value.as_mut_ptr().cast(), 4096)
        )?;
        Ok(text_in(&value))
    }

    /// Sets what [`size_parameter`](Self::size_parameter) reads.
    pub fn set_size_parameter(&self, selector: c_int, value: usize) -> Result<()> {
        call!(self, "setting a parameter of hipFile", set_parameter_size_t(selector, value))
    }

    /// Sets what [`bool_parameter`](Self::bool_parameter) reads.
    pub fn set_bool_parameter(&self, selector: c_int, value: bool) -> Result<()> {
        call!(self, "setting a parameter of hipFile", set_parameter_bool(selector, value))
    }

    /// Sets what [`string_parameter`](Self::string_parameter) reads.
    pub fn set_string_parameter(&self, selector: c_int, value: &str) -> Result<()> {
        let value =
            CString::new(value).map_err(|_| error!(Argument, "a parameter cannot hold a zero byte"))?;
        call!(self, "setting a parameter of hipFile", set_parameter_string(selector, value.as_ptr()))
    }
}
