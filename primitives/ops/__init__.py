"""The primitives that `impls/` lowers to kernel problems."""
