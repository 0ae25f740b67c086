/* Making room for new rows. This follows learning/rules/forgetting.py.
 *
 * When the ground changes, a class that counts thousands of rows would hardly move. So it is lightened:
 * it keeps its shape, and gives up most of its weight. With --steady, that takes some updates.
 */
#include "edgepc_internal.h"

/* A float32 sum loses rows that are much smaller than it. So a class that is worth this many rows
 * forgets half of them, and a row still moves it after a billion others. */
#define MOST_ROWS 131072.0f

#define ANY_WORK UINT32_MAX

static void forget_unit(edgepc_state *state, int learner, const edgepc_block *block, float *record,
                        const float *origin)
{
    const edgepc_source source = {origin, 0, 1.0f, state->forgetting.added[learner]};
    if (state->forgetting.kept[learner] < 1.0f) {
        edgepc_mix_unit(state, learner, block, record, state->forgetting.kept[learner], &source);
    }
}

static void advance_forgetting(edgepc_state *state, uint32_t most_work)
{
    edgepc_forgetting *const forgetting = &state->forgetting;
    if (forgetting->is_active && edgepc_visit_units(state, &forgetting->cursor, most_work, forget_unit)) {
        forgetting->is_active = 0;
    }
}

static void advance_both(edgepc_state *state, uint32_t most_work)
{
    advance_forgetting(state, most_work);
    if (!state->forgetting.is_active) {
        edgepc_advance_pooling(state, most_work);
    }
}

/* A row with missing values uses up its share by itself. It still takes one step, or this would stall. */
void edgepc_advance_review(edgepc_state *state)
{
    const uint32_t spent = state->scratch.missing > 0 ? state->scratch.work : 0;
    const uint32_t allowed = EDGEPC_MOST_WORK;
    advance_both(state, spent > allowed ? spent : allowed);
}

void edgepc_finish_review(edgepc_state *state)
{
    advance_both(state, ANY_WORK);
}

/* Has a learner keep one share of what it was given, and another of what it has learned. */
static void plan(edgepc_state *state, int learner, float given_kept, float learned_kept)
{
    edgepc_forgetting *const forgetting = &state->forgetting;
    edgepc_learner *const own = &state->saved.learners[learner];
    if (forgetting->cursor > 0 || forgetting->kept[learner] < 1.0f) { /* An earlier plan is in the way. */
        advance_forgetting(state, ANY_WORK);
    }
    for (int other = 0; other < EDGEPC_LEARNERS && !forgetting->is_active; other++) {
        forgetting->kept[other] = 1.0f;
    }
    forgetting->is_active = 1;
    forgetting->cursor = 0;
    forgetting->kept[learner] = learned_kept;
    forgetting->added[learner] = edgepc_larger(given_kept - learned_kept, 0.0f) * own->given_share;
    own->rows = learned_kept * own->rows + forgetting->added[learner] * edgepc_shape_of(state, learner)->rows;
    own->given_share *= given_kept;
    edgepc_restart_gathering(state);
}

/* Makes a heavy class count so many rows. What it was given shrinks too, but no component may die out. */
static void lighten_class(edgepc_state *state, int label, float extra_rows)
{
    const int learner = edgepc_learner_of(label);
    const edgepc_learner *const own = &state->saved.learners[learner];
    const float kept_rows = edgepc_classes[label].fresh_rows + extra_rows;
    if (!(own->rows > EDGEPC_HEAVY * kept_rows)) {
        return;
    }
    const float given = own->given_share * edgepc_shape_of(state, learner)->rows;
    const float least_given = EDGEPC_LEAST_GIVEN * edgepc_classes[label].fresh_rows;
    if (given * kept_rows >= least_given * own->rows) {
        plan(state, learner, kept_rows / own->rows, kept_rows / own->rows);
    } else {
        const float given_kept = least_given / edgepc_larger(given, least_given);
        plan(state, learner, given_kept, (kept_rows - given * given_kept) / (own->rows - given));
    }
}

static float rows_of_all_classes(const edgepc_state *state)
{
    float rows = 0.0f;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        if (edgepc_has_class(state, label)) {
            rows += state->saved.learners[edgepc_learner_of(label)].rows;
        }
    }
    return rows;
}

static void lighten(edgepc_state *state)
{
    edgepc_saved *const saved = &state->saved;
    /* A model that was still making mistakes was still learning, and needs its rows. */
    const float mistakes = saved->scored - saved->adapted_hits;
    const float extra_rows = EDGEPC_ROWS_PER_MISTAKE * mistakes / (float)edgepc_class_count(state);
    const float rows_before = rows_of_all_classes(state);
    saved->record.surprise = 0.0f;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        const int is_first_of_learner =
            label == 0 || edgepc_learner_of(label) != edgepc_learner_of(label - 1);
        if (is_first_of_learner && edgepc_has_class(state, label)) {
            lighten_class(state, label, extra_rows);
        }
    }
    if (rows_before > EDGEPC_FRESH_START * rows_of_all_classes(state)) {
        saved->record.learned = 0; /* Pool as often as a new chip does. */
    }
}

void edgepc_plan_forgetting(edgepc_state *state, int label)
{
    if (state->saved.record.surprise > EDGEPC_SURPRISED) {
        lighten(state);
    }
    const int learner = edgepc_learner_of(label);
    if (state->saved.learners[learner].rows >= MOST_ROWS) {
        plan(state, learner, 1.0f, 0.5f);
    }
}
