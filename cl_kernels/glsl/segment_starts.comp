// `generic/segment_starts.cl` as a shader: where each key's positions start, and then the positions.

void kernel() {
    uint item = GLOBAL_ITEM, smaller = 0u, most = item > SEGMENTS ? 0u : COUNT;
    while (smaller < most) {
        uint middle = (smaller + most) / 2u;
        if (keys_read(order_read(middle)) < item) smaller = middle + 1u;
        else most = middle;
    }
    if (item <= SEGMENTS) output_write(item, SEGMENTS + 1u + smaller);
    else if (item - SEGMENTS <= COUNT) output_write(item, order_read(item - SEGMENTS - 1u));
}
