"""wavetile's kernel library, which scripts import as `wavetile.kernels`. docs/kernels.md describes it."""
# ruff: noqa: F401

from wavetile.kernels.convolution import conv2d, conv2d_data_gradient, conv2d_weight_gradient
from wavetile.kernels.decoding import mla_decode, paged_attention, store_in_cache
from wavetile.kernels.experts import combine_experts, grouped_gemm, sort_by_expert, top_k_routing
from wavetile.kernels.flash import attention, attention_backward
from wavetile.kernels.matmul import batched_gemm, gemm, gemv
from wavetile.kernels.pointwise import batch_norm, embedding, rotary, swiglu
from wavetile.kernels.quantized import gemm_fp8, gemm_int4, gemm_mxfp4
from wavetile.kernels.rows import argmax, cross_entropy, layer_norm, rms_norm, softmax
