/* Signals that hold one value for longer than they ever did in training. This follows stream/stuck.py. */
#include "edgepc_watch.h"

enum { LEVEL, SPREAD }; /* among a signal's features */

/* For how many rows the signal has now held its value. 0 if it is missing, which keeps the count. */
static int32_t count_hold(const edgepc_hold *hold, edgepc_held *held, const float *x)
{
    const float level = x[hold->features[LEVEL]];
    if (isnan(level)) {
        return 0;
    }
    const int same = fabsf(level - held->level) <= hold->resolution;
    const int32_t longer = held->rows + (held->rows < INT32_MAX);
    held->level = level;
    if (!hold->has_spread) {
        held->rows = same ? longer : 0;
    } else if (x[hold->features[SPREAD]] < hold->flat_below) {
        held->rows = same ? longer : 1;
    } else {
        held->rows = 0;
    }
    return held->rows;
}

int edgepc_screen(edgepc_state *state, float *x)
{
    int doubted = 0;
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        const edgepc_hold *const hold = &edgepc_holds[index];
        doubted |= count_hold(hold, &state->watching.held[index], x) > hold->doubted_after;
    }
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        const edgepc_hold *const hold = &edgepc_holds[index];
        const int is_doubted = doubted && state->watching.held[index].rows > hold->doubted_after;
        for (int place = 0; is_doubted && place < hold->feature_count; place++) {
            x[hold->features[place]] = NAN;
        }
    }
    return doubted;
}

static int hold_is_stuck(const edgepc_state *state, int index)
{
    return state->watching.held[index].rows > edgepc_holds[index].stuck_after;
}

int edgepc_is_stuck(const edgepc_state *state, int feature)
{
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        for (int place = 0; hold_is_stuck(state, index) && place < edgepc_holds[index].feature_count;
             place++) {
            if (edgepc_holds[index].features[place] == feature) {
                return 1;
            }
        }
    }
    return 0;
}

int edgepc_most_are_stuck(const edgepc_state *state)
{
    int count = 0;
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        count += hold_is_stuck(state, index);
    }
    return 2 * count > (EDGEPC_SIGNALS > 0 ? EDGEPC_SIGNALS : EDGEPC_FEATURES);
}
