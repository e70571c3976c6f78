"""Problems: loop nests over tensors with affine indices, which is all that a kernel is told of a node."""
