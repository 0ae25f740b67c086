/* What one labelled row says about its label, the ground and the factory.
 *
 * This follows inference/kernels/verdicts.py, where the constants have their reasons.
 */
#include "edgepc_internal.h"

/* The latest row's log-value in a class of the local branch, where one class's rows are as likely as
 * another's. */
static float standard_fit(const edgepc_state *state, int label)
{
    return state->latest.local[label] - state->latest.jacobian;
}

/* On new ground a row is typical of no class, and then a surprising label is news, not a slip. */
static int is_typical_of_another(const edgepc_state *state, int label)
{
    const edgepc_track_record *const record = &state->saved.record;
    if (record->fit_rows < EDGEPC_LEAST_FIT_ROWS || state->latest.incomplete) {
        return 0;
    }
    for (int other = 0; other < EDGEPC_CLASSES; other++) {
        if (other != label && standard_fit(state, other) > record->usual_fit) {
            return 1;
        }
    }
    return 0;
}

/* A label that goes on for longer than one press of a button is believed again. */
static int is_doubted_beyond(const edgepc_track_record *record, float rows)
{
    return record->doubted > rows && record->doubted <= EDGEPC_DOUBTED_ROWS;
}

/* A row counts for less than its worth if its run contradicts what the model knows well. */
static float doubt(edgepc_state *state, int label)
{
    edgepc_track_record *const record = &state->saved.record;
    if (record->doubted > EDGEPC_INSISTED_ROWS) {
        record->doubted = 0.0f;
    }
    const int is_unlikely = state->scratch.proba[label] < EDGEPC_UNLIKELY && edgepc_classes[label].in_factory;
    if (record->doubted > 0.0f || (is_unlikely && is_typical_of_another(state, label))) {
        record->doubted += EDGEPC_ROW_WORTH;
    }
    return is_doubted_beyond(record, EDGEPC_BELIEVED_ROWS) ? EDGEPC_ROW_WORTH * EDGEPC_DOUBTED_WORTH
                                                           : EDGEPC_ROW_WORTH;
}

/* A glitch, or a new class's first row, counts only as somewhat unusual: by a nat for each feature. */
static void follow_fit(edgepc_state *state, int label)
{
    edgepc_track_record *const record = &state->saved.record;
    if (state->latest.incomplete) {
        return;
    }
    record->fit_rows = edgepc_smaller(record->fit_rows + 1.0f, EDGEPC_FIT_WINDOW);
    float difference = standard_fit(state, label) - record->usual_fit;
    if (record->fit_rows > 1.0f) {
        difference = edgepc_larger(difference, -(float)EDGEPC_FEATURES);
    }
    record->usual_fit += difference / record->fit_rows;
}

/* Whether the local branch prefers the true class, but the factory's claim outweighs that. */
static int drowns_out(const edgepc_latest *latest, int claimed, int label)
{
    return latest->local[claimed] < latest->local[label] && latest->local[label] < latest->factory[claimed];
}

/* Counts for or against the class that the factory claimed the row for. */
static void judge_factory(edgepc_state *state, int claimed, int label, float worth)
{
    edgepc_track_record *const record = &state->saved.record;
    edgepc_class_record *const own = &state->saved.classes[claimed];
    if (claimed == label) {
        own->objections = edgepc_larger(own->objections - worth, 0.0f);
        own->overruled = own->overruled && own->objections > 0.0f;
    } else if (edgepc_classes[label].in_factory && drowns_out(&state->latest, claimed, label)) {
        const float raised =
            edgepc_smaller(worth, edgepc_larger(EDGEPC_RUN_VERDICTS - record->run_objections, 0.0f));
        record->run_objections += raised;
        own->objections = edgepc_smaller(own->objections + raised, EDGEPC_OVERRULING);
        own->overruled = own->overruled || own->objections == EDGEPC_OVERRULING;
    }
}

/* A CUSUM test against the usual rate of mistakes. Young classes and doubted runs do not count. */
static void watch_for_change(edgepc_state *state, int label, int is_right)
{
    edgepc_saved *const saved = &state->saved;
    const int is_young =
        !edgepc_classes[label].in_factory && edgepc_prior_of(state, label) < EDGEPC_GROWN_PRIOR;
    const int is_telling =
        is_right || !state->latest.incomplete || state->scratch.proba[label] < EDGEPC_UNLIKELY;
    if (is_young || !is_telling || is_doubted_beyond(&saved->record, EDGEPC_ROW_WORTH)) {
        return;
    }
    const float usual_error = (saved->scored - saved->adapted_hits + 1.0f) / (EDGEPC_SCORE_WINDOW + 2.0f);
    const float ratio =
        is_right ? 1.0f - EDGEPC_NEWLY_WRONG : 1.0f + EDGEPC_NEWLY_WRONG * (1.0f - usual_error) / usual_error;
    saved->record.surprise = edgepc_larger(saved->record.surprise + EDGEPC_ROW_WORTH * logf(ratio), 0.0f);
}

float edgepc_judge_row(edgepc_state *state, int label, int claimed, int is_right)
{
    float worth = EDGEPC_ROW_WORTH;
    if (edgepc_class_count(state) > 1) {
        worth = doubt(state, label);
        follow_fit(state, label);
        judge_factory(state, claimed, label, worth);
        watch_for_change(state, label, is_right);
    }
    state->saved.record.learned++;
    state->saved.classes[label].taught += worth;
    return worth;
}
