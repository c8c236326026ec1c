"""Parts of kernels that are written by hand for NVIDIA's GPUs. They can be used only inside a kernel."""

from wavetile._library import members

__getattr__ = members(__name__)
