// A problem, one value at a time, for kernels from outside the package. These names are public, along with
// KERNEL, TENSOR_PARAMETERS, total, GROUP_SIZE, POSITIONS, STEPS and FOLDS.
// `folded` is an array of the results of the folds so far.

#define IDENTITY(fold) identity(fold)
#define COMBINE(fold, x, y) combine(fold, x, y)
#define TERM(fold, position, step, folded) term(TENSORS, position, step, 1, fold, folded)
#define FINISH(position, step, folded) finish(TENSORS, position, step, 1, folded)
