"""The functions of the kernel library that the plugin calls. Its index offers only some of them."""
# ruff: noqa: F401

from wavetile.kernels.convolution import conv2d, conv2d_data_gradient, conv2d_weight_gradient
from wavetile.kernels.flash import attend
from wavetile.kernels.matmul import product
from wavetile.kernels.pointwise import for_each
from wavetile.kernels.rows import normalize
