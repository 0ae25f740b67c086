/* Signals that hold one value for longer than they ever did in training. This follows stream/stuck.py. */
#include "edgepc_internal.h"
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
    held->is_odd = held->is_odd && held->rows > 1; /* Each hold is judged afresh. */
    return held->rows;
}

static void hide(const edgepc_hold *hold, float *x)
{
    for (int place = 0; place < hold->feature_count; place++) {
        x[hold->features[place]] = NAN;
    }
}

static int is_doubted(const edgepc_state *state, int index)
{
    const edgepc_held *const held = &state->watching.held[index];
    return held->is_odd || held->rows > edgepc_holds[index].doubted_after;
}

/* Returns whether there are any. */
static int hide_doubted(const edgepc_state *state, float *x)
{
    int found = 0;
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        if (is_doubted(state, index)) {
            hide(&edgepc_holds[index], x);
            found = 1;
        }
    }
    return found;
}

/* A signal that is often flat is not doubted soon for that. But the others may contradict it. */
static void find_odd_holds(edgepc_state *state, const float *x)
{
    float *const without = state->scratch.row;
    float log_prob = NAN; /* of the row as it is, once a signal needs it */
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        const edgepc_hold *const hold = &edgepc_holds[index];
        edgepc_held *const held = &state->watching.held[index];
        if (held->rows > 0 && isfinite(hold->odd_above) && !is_doubted(state, index)) {
            log_prob = isnan(log_prob) ? edgepc_log_prob(state, x) : log_prob;
            memcpy(without, x, sizeof state->scratch.row);
            hide(hold, without);
            held->is_odd = edgepc_log_prob(state, without) - log_prob > hold->odd_above;
        }
    }
}

int edgepc_screen(edgepc_state *state, float *x)
{
    int is_reported = 0;
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        const edgepc_hold *const hold = &edgepc_holds[index];
        const int32_t reported_after = isfinite(hold->odd_above) ? 0 : hold->doubted_after;
        is_reported |= count_hold(hold, &state->watching.held[index], x) > reported_after;
    }
    if (!is_reported) {
        return 0;
    }
    hide_doubted(state, x);
    find_odd_holds(state, x);
    return hide_doubted(state, x);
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
