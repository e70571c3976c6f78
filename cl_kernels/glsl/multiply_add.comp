// `generic/multiply_add.cl` as a shader, which measures a device's peak in f32.

layout(local_size_x = GROUP_SIZE) in;
layout(std430, binding = 0) buffer Totals { float totals[]; };
uniform uint launch[3];

#define EACH_CHAIN for (int i = 0; i < CHAINS; i++)

void main() {
    uint item = gl_GlobalInvocationID.x + launch[0] * gl_WorkGroupSize.x;
    float factor = totals[item] > 0.0 ? 0.5 : 0.25, sums[CHAINS], total = 0.0;
    EACH_CHAIN sums[i] = factor + float(i);
    for (uint turn = 0u; turn < launch[2]; turn++)
        for (int again = 0; again < UNROLLED; again++) EACH_CHAIN sums[i] = sums[i] * factor + factor;
    EACH_CHAIN total += sums[i];
    totals[item] = total;
}
