"""The devices that EGL offers. None of them needs a screen."""

from functools import cache
from typing import Any, NamedTuple

from OpenGL import EGL
from OpenGL.EGL.EXT.device_base import egl_get_devices, eglQueryDeviceStringEXT
from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT
from OpenGL.EGL.EXT.platform_device import EGL_PLATFORM_DEVICE_EXT


class Display(NamedTuple):
    number: int | None
    """Among EGL's devices. A driver that does not list those has only its default display."""
    is_software: bool

    def handle(self) -> Any:
        if self.number is None:
            return EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)
        return eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, egl_get_devices()[self.number], None)


@cache
def displays() -> list[Display]:
    if b"EGL_EXT_platform_device" not in (EGL.eglQueryString(EGL.EGL_NO_DISPLAY, EGL.EGL_EXTENSIONS) or b""):
        return [Display(None, is_software=False)]
    extensions = (eglQueryDeviceStringEXT(device, EGL.EGL_EXTENSIONS) or b"" for device in egl_get_devices())
    return [Display(number, b"EGL_MESA_device_software" in own) for number, own in enumerate(extensions)]
