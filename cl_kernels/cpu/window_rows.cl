// Depthwise convolution and pooling on a CPU. A work item takes a range of pixels.
//
// Expects  PIXELS, PIXELS_PER_ITEM, window_pixel()

EACH_ITEM(window_rows) {
    const uint first = item * PIXELS_PER_ITEM;
    NO_UNROLL for (uint pixel = first; pixel < LESSER(first + PIXELS_PER_ITEM, PIXELS); pixel++)
        window_pixel(TENSORS, pixel, 0);
}
