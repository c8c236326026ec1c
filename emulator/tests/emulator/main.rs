//! The emulator against code that others compiled, and against answers that others computed.

mod assembly;
mod cases;
mod clang;
mod device;
mod hazards;
mod layouts;
mod mutation;
mod profile;
mod refusals;
mod sanitizer;
mod triton;
