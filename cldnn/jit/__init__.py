"""Compiles on demand: joins the compiler to a backend, and keeps what has been compiled."""
