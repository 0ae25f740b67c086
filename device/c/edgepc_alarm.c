/* Watching a stream of rows: the alarm, and whether an answer is sure. This follows stream/watch.py.
 *
 * A row's surprise is -log p(x), less what each of its features usually adds to that.
 * So a row with a dead sensor can be compared with complete ones.
 */
#include "edgepc_internal.h"
#include "edgepc_watch.h"

/* By how much a valid row's surprise exceeds a limit that depends on the number of features seen.
 * NAN if the row has no values. */
static float surprise_beyond(edgepc_state *state, const float *x, const float *limits)
{
    float surprise = -edgepc_log_prob(state, x);
    int seen = 0;
    for (int feature = 0; feature < EDGEPC_FEATURES; feature++) {
        if (!isnan(edgepc_decoded(feature, x[feature]))) {
            surprise -= edgepc_usual_costs[feature];
            seen++;
        }
    }
    return seen > 0 ? surprise - limits[seen] : NAN;
}

static int is_novel(edgepc_state *state, const float *x)
{
    return surprise_beyond(state, x, edgepc_novel_surprise) > state->saved.gauges.allowance;
}

/* Every novel row is unusual too. */
static int is_unusual(edgepc_state *state, const float *x)
{
    return surprise_beyond(state, x, edgepc_unusual_surprise) > state->saved.gauges.allowance;
}

/* What the gauge takes, which leaves out the features that wander. */
static float steady_surprise(edgepc_state *state, const float *x)
{
    float *const steady = state->scratch.row;
    memcpy(steady, x, sizeof state->scratch.row);
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        if (edgepc_bands[index].wanders) {
            steady[edgepc_bands[index].feature] = NAN;
        }
    }
    return surprise_beyond(state, steady, edgepc_median_surprise);
}

int edgepc_watch(edgepc_state *state, float *x, float *proba, edgepc_verdict *verdict)
{
    if (!EDGEPC_HAS_ALARM) {
        return EDGEPC_NO_ALARM;
    }
    if (!edgepc_row_is_valid(x)) {
        return EDGEPC_BAD_VALUE;
    }
    for (int feature = 0; feature < EDGEPC_FEATURES; feature++) {
        x[feature] = edgepc_decoded(feature, x[feature]);
    }
    const int has_stopped = edgepc_screen(state, x) && edgepc_most_are_stuck(state);
    const float surprise = has_stopped ? INFINITY : steady_surprise(state, x);
    const int best = edgepc_predict(state, x, proba);
    const int is_confident = state->scratch.proba[best] > EDGEPC_CONFIDENCE;
    edgepc_watch_features(state, x);
    if (!isnan(surprise)) {
        edgepc_watch_surprise(state, surprise, best);
    }
    verdict->alarm = edgepc_unease(state) == EDGEPC_ALARM;
    verdict->novel = is_novel(state, x);
    verdict->sure = !EDGEPC_IS_DENSITY && is_confident && !verdict->alarm && !is_unusual(state, x);
    return best;
}

int edgepc_is_suspect(const edgepc_state *state, int feature)
{
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        if (edgepc_bands[index].feature == feature && state->saved.gauges.features[index].gauge.raised) {
            return 1;
        }
    }
    return edgepc_is_stuck(state, feature);
}

int edgepc_may_learn(const edgepc_state *state)
{
    return !EDGEPC_IS_DENSITY || edgepc_unease(state) == EDGEPC_CALM;
}

void edgepc_note_lesson(edgepc_state *state, const float *x)
{
    if (!EDGEPC_HAS_ALARM) {
        return;
    }
    /* The threshold settles where rows that are about to be learned are novel at the stated rate. */
    float *const allowance = &state->saved.gauges.allowance;
    const float change = EDGEPC_ALLOWANCE_STEP * ((float)is_novel(state, x) - EDGEPC_FALSE_ALARMS);
    *allowance = edgepc_larger(*allowance + change, 0.0f);
    if (edgepc_unease(state) == EDGEPC_ALARM) { /* Someone has named the ground. */
        edgepc_lower_gauges(state);
    }
}
