"""The primitives that have an implementation of their own."""
