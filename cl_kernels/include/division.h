// For a device that offers no correctly rounded division and square root. Its own may be
// three units in the last place off, so that floor(6 / 3) is 1, and a quantiser's ties fall the wrong way.
// `fma` is exact everywhere, and gives what a result leaves over.

// One step of Newton's method leaves the nearest float or its neighbour, and the smaller remainder tells which.
// Zeros, infinities and NaN stay as they are.
INLINE vec rounded_quotient(vec x, vec y) {
    const vec rough = x / y, step = fma(-rough, y, x) / y;
    const vec close = (op_abs(step) > 0.0f) & (op_abs(step) < op_abs(rough)) ? rough + step : rough;
    const vec rest = fma(-close, y, x);
    const vec other = nextafter(close, (rest > 0.0f) == (y > 0.0f) ? (vec)(INFINITY) : (vec)(-INFINITY));
    return (op_abs(fma(-other, y, x)) < op_abs(rest)) & (op_abs(rest) < INFINITY) ? other : close;
}

// Exact for a square.
INLINE vec corrected_root(vec x) {
    const vec rough = op_sqrt(x), step = 0.5f * fma(-rough, rough, x) / rough;
    return (op_abs(step) > 0.0f) & (op_abs(step) < rough) ? rough + step : rough;
}

#undef op_div
#undef op_floor_div
#undef op_sqrt
#define op_div rounded_quotient
#define op_floor_div(x, y) floor(rounded_quotient(x, y))
#define op_sqrt corrected_root
