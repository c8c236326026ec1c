"""Orders in which workgroups take their tiles. They can be used only inside a kernel."""

from wavetile._library import members

__getattr__ = members(__name__)
