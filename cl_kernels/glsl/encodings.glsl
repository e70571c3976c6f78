// Decodes matrices of weights that stay packed: see `primitives/core/encodings.py`. An `Encoding` is always a
// literal, so that all the tests on it fold away.

#define OF_FLOAT 0u
#define OF_HALF 1u
#define OF_BFLOAT 2u

struct Encoding {
    uint pitch, panel, type, bits, low_bits, zero_point, span, subspan, has_offsets;
    uint high_bits, scales, offsets, subscales, suboffsets;  // The byte where each plane starts. The codes come first.
};

// Where a row has its entry for a column, in a plane that has one for each `span` values.
uint place_in_plane(Encoding e, uint row, uint column, uint span) {
    return (row / e.panel * (e.pitch / max(span, 1u)) + column / max(span, 1u)) * e.panel + row % e.panel;
}
