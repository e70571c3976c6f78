// Shows that a device builds a kernel, runs a long loop to its end, and rounds to the nearest float.
// Given (count, 1, x, large), it stores the count in place of the 1, and x + large in place of x.
__kernel void probe(__global float* values) {
    float sum = 0.0f;
    for (int turn = (int)values[0]; turn > 0; turn--) sum += values[1];
    values[1] = sum;
    values[2] += values[3];
}
