// INTEGER in 32 bits. `longs.glsl` has the same functions in 64. Arithmetic wraps.

#define INTEGER int
#define INTEGER_BITS 32u
#define INTEGER_OF(low, high) int(low)
#define HIGHEST_INTEGER 0x7FFFFFFF
#define LOWEST_INTEGER int(0x80000000u)

#define widened(x) (x)
int from_unsigned(uint x) { return int(x); }
uint low_word(int x) { return uint(x); }
float to_real(int x) { return float(x); }
int to_integer(float x) { return int(x); }

#define is_less(a, b) ((a) < (b))
#define is_negative(x) ((x) < 0)
#define plus(a, b) ((a) + (b))
#define minus(a, b) ((a) - (b))
#define times(a, b) ((a) * (b))
#define shifted_left(x, count) ((x) << (count))
#define shifted_right(x, count) ((x) >> (count))

// Of the two as unsigned numbers. GLSL leaves a negative remainder undefined.
int unsigned_quotient(int a, int b) { return int(uint(a) / uint(b)); }
