// `generic/copy.cl` as a shader, which measures a device. A work item copies `count` neighbouring vectors.

layout(local_size_x = GROUP_SIZE) in;
layout(std430, binding = 0) readonly buffer From { uvec4 from[]; };
layout(std430, binding = 1) writeonly buffer To { uvec4 to[]; };
uniform uint launch[3];

void main() {
    uint count = launch[2], first = (gl_GlobalInvocationID.x + launch[0] * gl_WorkGroupSize.x) * count;
    for (uint at = first; at < first + count; at++) to[at] = from[at] + 1u;
}
