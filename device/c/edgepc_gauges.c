/* The alarm's gauges. This follows stream/kernels/watch.py.
 *
 * A gauge averages how far one number has lately strayed from its baseline, in tolerances.
 * One gauge watches the rows' surprise, and some features have their own.
 */
#include "edgepc_internal.h"
#include "edgepc_watch.h"

static float within(float value, float low, float high)
{
    return edgepc_smaller(edgepc_larger(value, low), high);
}

static void move(edgepc_gauge *gauge, float step, float lowered_below)
{
    gauge->level += (step - gauge->level) / EDGEPC_MEMORY;
    gauge->raised = fabsf(gauge->level) > (gauge->raised ? lowered_below : EDGEPC_RAISED_ABOVE);
}

static int unease_of(const edgepc_gauge *gauge)
{
    if (gauge->raised) {
        return EDGEPC_ALARM;
    }
    return fabsf(gauge->level) > EDGEPC_CALM_BELOW ? EDGEPC_UNEASY : EDGEPC_CALM;
}

/* A chip keeps no rows, so edgepc_accept goes by an average that is quicker than the gauges. */
static void note_recent(float *recent, float value)
{
    *recent = isnan(*recent) ? value : *recent + (value - *recent) * (2.0f / EDGEPC_MEMORY);
}

static void set_baseline(edgepc_feature_gauge *own, float baseline)
{
    own->baseline = baseline;
    own->lowest = edgepc_smaller(own->lowest, baseline);
    own->highest = edgepc_larger(own->highest, baseline);
}

/* Moves a baseline to the mean of a new run's values: a machine may start warm or cold. */
static void settle(const edgepc_band *band, edgepc_feature_gauge *own, float value, float seen)
{
    own->baseline += value / seen - own->baseline / seen;
    if (!band->wanders) {
        own->baseline = within(own->baseline, own->lowest, own->highest);
    }
}

/* A wandering feature's baseline keeps close, so that a jump stands out. Others follow slow change. */
static void follow(const edgepc_band *band, edgepc_feature_gauge *own, float step)
{
    const float change = step * band->tolerance / EDGEPC_MEMORY;
    if (band->wanders) {
        own->baseline += fabsf(step) <= EDGEPC_RAISED_ABOVE ? change / EDGEPC_FOLLOWING_WANDERER : 0.0f;
    } else if (EDGEPC_LEARNS) {
        set_baseline(own, own->baseline + change / EDGEPC_FOLLOWING);
    }
}

static void watch_feature(edgepc_state *state, int index, float value)
{
    const edgepc_band *const band = &edgepc_bands[index];
    edgepc_feature_gauge *const own = &state->saved.gauges.features[index];
    float *const seen = &state->watching.seen[index]; /* As a float it stops growing, and never wraps. */
    *seen += 1.0f;
    const int is_settling = *seen <= (band->wanders ? 1.0f : EDGEPC_SETTLING * EDGEPC_MEMORY);
    if (is_settling && !own->gauge.raised) {
        settle(band, own, value, *seen);
    }
    const float step =
        within((value - own->baseline) / band->tolerance, -EDGEPC_LARGEST_STEP, EDGEPC_LARGEST_STEP);
    move(&own->gauge, step, EDGEPC_FEATURE_LOWERED_BELOW);
    note_recent(&state->watching.recent[index], value);
    if (!is_settling && !own->gauge.raised) {
        follow(band, own, step);
    }
}

void edgepc_watch_features(edgepc_state *state, const float *x)
{
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        const int feature = (int)edgepc_bands[index].feature;
        if (!isnan(x[feature])) {
            watch_feature(state, index, x[feature]);
        } else if (edgepc_is_stuck(state, feature)) { /* What it did lately came from a broken sensor. */
            memset(&state->saved.gauges.features[index].gauge, 0, sizeof(edgepc_gauge));
        }
    }
}

void edgepc_watch_surprise(edgepc_state *state, float surprise, int guess)
{
    edgepc_gauges *const gauges = &state->saved.gauges;
    /* Rows that are more familiar than usual raise no alarm. */
    const float excess = surprise - gauges->baselines[guess];
    const float step = within(excess / EDGEPC_TOLERANCE, -EDGEPC_CALM_BELOW, EDGEPC_LARGEST_STEP);
    move(&gauges->surprise, step, EDGEPC_CALM_BELOW);
    if (isfinite(surprise)) {
        note_recent(&state->watching.recent_surprise, surprise);
        state->watching.guess = guess;
    }
    /* A classifier must not get used to ground that nobody has named. */
    if (EDGEPC_IS_DENSITY && EDGEPC_LEARNS && !gauges->surprise.raised) {
        const float followed =
            gauges->baselines[guess] + step * EDGEPC_TOLERANCE / (EDGEPC_FOLLOWING * EDGEPC_MEMORY);
        gauges->baselines[guess] = edgepc_larger(followed, edgepc_class_baselines[guess]);
    }
}

int edgepc_unease(const edgepc_state *state)
{
    int highest = unease_of(&state->saved.gauges.surprise);
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        const int own = unease_of(&state->saved.gauges.features[index].gauge);
        highest = own > highest ? own : highest;
    }
    return highest;
}

void edgepc_lower_gauges(edgepc_state *state)
{
    memset(&state->saved.gauges.surprise, 0, sizeof(edgepc_gauge));
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        memset(&state->saved.gauges.features[index].gauge, 0, sizeof(edgepc_gauge));
    }
}

void edgepc_accept(edgepc_state *state)
{
    const edgepc_watching *const watching = &state->watching;
    if (edgepc_unease(state) != EDGEPC_ALARM) {
        return;
    }
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        edgepc_feature_gauge *const own = &state->saved.gauges.features[index];
        if (unease_of(&own->gauge) != EDGEPC_CALM && isfinite(watching->recent[index])) {
            set_baseline(own, watching->recent[index]);
        }
    }
    float *const baseline = &state->saved.gauges.baselines[watching->guess];
    *baseline = edgepc_larger(watching->recent_surprise, *baseline);
    edgepc_lower_gauges(state);
}

void edgepc_reset_gauges(edgepc_state *state)
{
    edgepc_gauges *const gauges = &state->saved.gauges;
    memset(gauges, 0, sizeof *gauges);
    memset(&state->watching, 0, sizeof state->watching);
    memcpy(gauges->baselines, edgepc_class_baselines, sizeof gauges->baselines);
    state->watching.recent_surprise = NAN;
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        gauges->features[index].baseline = edgepc_bands[index].lowest;
        gauges->features[index].lowest = edgepc_bands[index].lowest;
        gauges->features[index].highest = edgepc_bands[index].highest;
        state->watching.recent[index] = NAN;
    }
    for (int index = 0; index < EDGEPC_HOLDS; index++) {
        state->watching.held[index].level = NAN;
    }
}
