// Raises the node's flag when a finite value is too large for the f16 that it is stored as.
// A peak starts at zero, and holds the largest finite magnitude that it has watched.

void watch_scalar(inout float peak, float value) { peak = is_finite(value) ? max(peak, abs(value)) : peak; }
void watch_vector(inout float peak, uint lanes, vec values) { EACH_LANE(lanes, watch_scalar(peak, lane_of(values, lane))) }

#define REPORT_OVERFLOW(peak) if (peak >= 65520.0) overflow_flags_write(overflow_slot, 1u)
