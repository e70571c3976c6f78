// Ends every shader. The template has defined `kernel`.
//
// Mesa's llvmpipe gives a work item 65,535 turns for all of its loops, and then leaves each loop after one turn.
// So if a last loop of two turns is cut short, an earlier one may have been too, and the host reports an error.

#ifdef CUTS_LOOPS
layout(binding = 0, offset = 0) uniform atomic_uint cut_short;
#endif

void main() {
    kernel();
#ifdef CUTS_LOOPS
    uint bits = 1u;
    for (uint turn = UNKNOWN_ZERO; turn < 2u; turn++) bits *= 2u;
    if (bits != 4u) atomicCounterIncrement(cut_short);
#endif
}
