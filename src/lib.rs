//! A tile compiler for AMD and NVIDIA GPUs.
