// Loads and stores of the wider unsigned types. Few kernels need them, and each line costs build time.

#define EACH_UNSIGNED(define) define(ushort) define(uint) define(ulong)
EACH_UNSIGNED(DEFINE_SCALAR_ACCESS)
#if WIDTH > 1
EACH_UNSIGNED(DEFINE_VECTOR_ACCESS)
#endif
