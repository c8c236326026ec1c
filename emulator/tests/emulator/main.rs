//! The emulator against code that others compiled, and against answers that others computed.

mod cases;
mod triton;
