// Loops of at most 2, 4 or 8 turns, written out. GLSL cannot ask for that, and an array stays in registers only if
// every index into it is a constant. The remainder keeps those in the turns that are not taken within bounds.

#define TURN(i, number, count, statement) if (number < (count)) { const uint i = number % (count); statement; }
#define UNROLL_2(i, count, s) TURN(i, 0u, count, s) TURN(i, 1u, count, s)
#define UNROLL_4(i, count, s) UNROLL_2(i, count, s) TURN(i, 2u, count, s) TURN(i, 3u, count, s)
#define UNROLL_8(i, count, s) UNROLL_4(i, count, s) TURN(i, 4u, count, s) TURN(i, 5u, count, s) TURN(i, 6u, count, s) TURN(i, 7u, count, s)
