//! End-to-end tests. They find their scripts from the working directory, which is the project's root.
//!
//! Kernels run on the emulator, with its sanitizer on, or with `WAVETILE_DEVICE=cuda` or `hip` on a GPU.

mod amd;
mod api;
mod architecture;
mod backend;
mod by_hand;
mod cache;
mod cases;
mod checkpoints;
mod code_object;
mod comgr;
mod command_line;
mod conformance;
mod errata;
mod explicit;
mod fitting;
mod formats;
mod generator;
mod harness;
mod ir;
mod kernels;
mod layouts;
mod library;
mod maths;
mod nvidia;
mod outputs;
mod passes;
mod pitfalls;
mod reference;
mod rows;
mod rust_kernels;
mod rust_syntax;
mod shipping;
mod spellings;
mod synchronization;
mod threads;
mod tools;
mod tuner;
mod witnesses;
mod wrappers;
