// Counts the turns that a driver allows a loop. The hash keeps its compiler from working out the result.

layout(local_size_x = 1) in;
layout(std430, binding = 0) buffer Counts { highp uint wanted, turns, hash; };

void main() {
    highp uint turn = 0u, mixed = 1u;
    for (highp uint end = wanted; turn < end; turn++) mixed = mixed * 5u + turn;
    turns = turn, hash = mixed;
}
