"""Finds the OpenGL ES device to use, or says what to install."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from cldnn.kernel_selector.device import DeviceDescription
from cldnn.primitives.core.errors import Error
from cldnn.runtime.forks import refuse_forked

if TYPE_CHECKING:
    from cldnn.runtime.gles.backend import GlesBackend

ADVICE = (
    "Install the GPU's own EGL and OpenGL ES 3.1 driver, or Mesa's "
    "(`apt install libegl1 libgles2 libegl-mesa0 libgl1-mesa-dri`)"
)


def choose_device(wanted: str) -> "GlesBackend":
    """The best device with `wanted` in its name. Hardware comes before software."""
    backends, failures = _opened(takes_software=True)
    if found := next((backend for backend in backends if wanted in backend.name.casefold()), None):
        return found
    if backends:
        raise Error(f"no OpenGL ES device matches {wanted!r}. Choose from {[it.name for it in backends]}")
    raise Error(f"no usable OpenGL ES device ({'; '.join(failures) or 'EGL lists none'}). {ADVICE}")


def hardware_device() -> "GlesBackend | None":
    """It opens no software device."""
    return next(iter(_opened(takes_software=False)[0]), None) if _has_library() else None


def survey() -> list[DeviceDescription]:
    """The usable devices, best first."""
    return [backend.description for backend in _opened(takes_software=True)[0]] if _has_library() else []


def _has_library() -> bool:
    return find_spec("OpenGL") is not None


def _opened(takes_software: bool) -> tuple[list["GlesBackend"], list[str]]:
    """The devices that work, and what is wrong with the others."""
    refuse_forked()
    if not _has_library():
        raise Error('the gles engine needs PyOpenGL; run `pip install ".[gles]"` in the checkout of cldnn')
    backends, failures = [], []
    try:
        from cldnn.runtime.gles.displays import displays

        for display in displays():
            if takes_software or not display.is_software:
                from cldnn.runtime.gles.backend import opened

                try:
                    backends.append(opened(display))
                except Error as failure:
                    failures.append(str(failure))
    except (ImportError, AttributeError) as cause:  # PyOpenGL raises either for a library that it lacks.
        failures.append(f"libEGL or libGLESv2 cannot be loaded: {cause}")
    usable = (backend for backend in backends if takes_software or not backend.is_software)
    return sorted(usable, key=lambda backend: backend.is_software), failures
