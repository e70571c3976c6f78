// A small window at one pixel, on a CPU, over images whose features lie side by side.
//
// It finds where each tap's features begin, in a run of padding if the tap is outside. The loop over the
// features then checks nothing.
//
// Expects  FEATURES (a multiple of WIDTH), STEPS
//          WEIGHTS, if there are any: a tensor laid out [vector][step][lane]
//          KEEPS_WINDOWS, if the results go through window_value() to `kept`, and not to finish()
//          cell_pointer(), identity(), combine()

#define PIXELS_AHEAD 8

INLINE void window_pixel(TENSOR_PARAMETERS, uint pixel, vec* kept) {
    const __global float* cells[STEPS];
    UNROLL for (uint step = 0; step < STEPS; step++) cells[step] = cell_pointer(TENSORS, pixel, 0, step);

    NO_UNROLL for (size_t feature = 0; feature < FEATURES; feature += WIDTH) {
        PREFETCH(cells[STEPS - 1] + feature + PIXELS_AHEAD * FEATURES);  // The other taps' cells were read before.
        vec so_far = identity(0);
        UNROLL for (uint step = 0; step < STEPS; step++) {
            const vec cell = load_float(cells[step] + feature, WIDTH, false);
#ifdef WEIGHTS
            so_far += cell * load_float(WEIGHTS + feature * STEPS + step * WIDTH, WIDTH, true);
#else
            so_far = combine(0, so_far, cell);
#endif
        }
#ifdef KEEPS_WINDOWS
        kept[feature / WIDTH] = window_value(TENSORS, pixel, feature, WIDTH, &so_far);
#else
        finish(TENSORS, pixel, feature, WIDTH, &so_far);
#endif
    }
}
