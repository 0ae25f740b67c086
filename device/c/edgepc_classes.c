/* Starting, fading and resetting the learners of the local branch. Each is a mix of two pieces' rows. */
#include "edgepc_internal.h"
#include "edgepc_watch.h"

/* Where the rows to mix in come from. */
typedef struct {
    const float *records;
    int is_local; /* then its leaves hold the pooled spreads, and not the bundle's */
    float share;
} source_piece;

static void mix_unit(edgepc_state *state, const edgepc_block *block, float *record, float kept,
                     const source_piece *source, int start)
{
    const float *const other = source->records + start;
    if (block->kind == EDGEPC_MULTIVARIATE) {
        const float *const spread = source->is_local ? edgepc_spread_of(state, block, other) : block->prior->spread;
        const edgepc_unit unit = {block, other, spread};
        const float *const own_spread = edgepc_spread_of(state, block, record);
        edgepc_multivariate_mix(&state->scratch, record, own_spread, kept, &unit, source->share);
    } else if (block->kind == EDGEPC_GAUSSIAN) {
        edgepc_gaussian_mix(block, record, kept, other, source->share);
    } else {
        for (int tally = 0; tally < block->record_floats; tally++) {
            record[tally] = kept * record[tally] + source->share * other[tally];
        }
    }
}

static void mix(edgepc_state *state, int learner, float kept, const source_piece *source)
{
    const edgepc_piece *const piece = edgepc_shape_of(state, learner);
    float *const records = state->saved.records + edgepc_learner_start(learner);
    if (kept == 0.0f) {
        memset(records, 0, (size_t)piece->record_floats * sizeof(float));
    }
    for (const edgepc_block *block = piece->blocks; block <= edgepc_root(piece); block++) {
        for (int unit = 0; unit < block->width; unit++) {
            const int start = edgepc_record_start(block, unit);
            mix_unit(state, block, records + start, kept, source, start);
        }
    }
    state->latest.valid = 0;
}

void edgepc_forget(edgepc_state *state, int learner, float kept)
{
    edgepc_learner *const own = &state->saved.learners[learner];
    const edgepc_piece *const piece = edgepc_shape_of(state, learner);
    const float given_share = (1.0f - kept) * own->given_share;
    const source_piece given = {edgepc_origin->records + piece->first_record, 0, given_share};
    mix(state, learner, kept, &given);
    own->rows = kept * own->rows + given_share * piece->rows;
    own->pseudo_share = kept * own->pseudo_share + given_share;
}

void edgepc_restart_learner(edgepc_state *state, int learner)
{
    const edgepc_learner empty = {learner, edgepc_origin->pieces[learner].given_share, 0.0f, 0.0f};
    state->saved.learners[learner] = empty;
    edgepc_forget(state, learner, 0.0f);
}

/* A new class borrows the shape of the donor, at the weight of a fraction of a row. */
void edgepc_start_class(edgepc_state *state, int label, int donor_label)
{
    const int donor_index = edgepc_learner_of(donor_label);
    const edgepc_learner donor = state->saved.learners[donor_index];
    const float share = EDGEPC_NEW_CLASS_ROWS / edgepc_larger(donor.rows, EDGEPC_NEW_CLASS_ROWS);
    const source_piece source = {state->saved.records + edgepc_learner_start(donor_index), 1, share};
    edgepc_learner *const own = &state->saved.learners[edgepc_learner_of(label)];
    own->shape = donor.shape;
    own->rows = share * donor.rows;
    own->pseudo_share = share * donor.pseudo_share;
    /* There is no room to remember what it borrowed. The donor's origin, at the same weight, stands for that. */
    own->given_share = own->rows / edgepc_larger(edgepc_origin->pieces[donor.shape].rows, own->rows + EDGEPC_TINY);
    mix(state, edgepc_learner_of(label), 0.0f, &source);
    state->smoothing.follows = 0;
}

int edgepc_reset_class(edgepc_state *state, int label)
{
    if (!EDGEPC_LEARNS) {
        return EDGEPC_FROZEN;
    }
    if (label < 0 || label >= EDGEPC_CLASSES || !edgepc_has_class(state, label)) {
        return EDGEPC_BAD_LABEL;
    }
    const int learner = edgepc_learner_of(label);
    if (edgepc_root(edgepc_shape_of(state, learner))->width > 1) { /* Other classes share its units. */
        return EDGEPC_BAD_LABEL;
    }
    edgepc_finish_pooling(state);
    if (label < EDGEPC_KNOWN_CLASSES) {
        edgepc_restart_learner(state, learner);
    } else {
        state->saved.learners[learner].shape = EDGEPC_UNUSED;
        memset(state->saved.names[label - EDGEPC_KNOWN_CLASSES], 0, EDGEPC_NAME_BYTES);
        state->smoothing.follows = 0;
    }
    state->saved.class_rows[label] = 0;
    state->saved.gauges.baselines[label] = edgepc_class_baselines[label];
    edgepc_start_pooling(state);
    edgepc_finish_pooling(state);
    return EDGEPC_OK;
}
