"""The foundations of primitives: layouts, the base classes, the builder, and the internal primitives."""
