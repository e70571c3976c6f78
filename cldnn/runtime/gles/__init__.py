"""The OpenGL ES backend. Only this package imports PyOpenGL."""
