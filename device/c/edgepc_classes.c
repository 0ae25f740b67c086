/* Starting and resetting the classes of the local branch. */
#include "edgepc_internal.h"
#include "edgepc_watch.h"

/* Fills a learner from a piece of its shape. The source's record is that piece's first. */
static void fill(edgepc_state *state, int learner, edgepc_source source)
{
    const edgepc_piece *const piece = edgepc_shape_of(state, learner);
    const float *const source_records = source.record;
    float *const records = state->saved.records + edgepc_learner_start(learner);
    memset(records, 0, (size_t)piece->record_floats * sizeof(float));
    for (const edgepc_block *block = piece->blocks; block <= edgepc_root(piece); block++) {
        for (int unit = 0; unit < block->width; unit++) {
            const int start = edgepc_record_start(block, unit);
            source.record = source_records + start;
            edgepc_mix_unit(state, learner, block, records + start, 0.0f, &source);
        }
    }
    state->latest.valid = 0;
}

void edgepc_restart_learner(edgepc_state *state, int learner)
{
    const edgepc_piece *const piece = &edgepc_origin->pieces[learner];
    const edgepc_source origin = {edgepc_origin->records + piece->first_record, 0, 1.0f, piece->given_share};
    edgepc_learner *const own = &state->saved.learners[learner];
    own->shape = learner;
    own->given_share = piece->given_share;
    own->pseudo_share = piece->given_share;
    own->rows = piece->given_share * piece->rows;
    fill(state, learner, origin);
}

/* A new class borrows the shape of the donor, at the weight of a fraction of a row. */
void edgepc_start_class(edgepc_state *state, int label, int donor_label)
{
    edgepc_finish_review(state);
    const int donor_index = edgepc_learner_of(donor_label);
    const edgepc_learner donor = state->saved.learners[donor_index];
    const float share = EDGEPC_NEW_CLASS_ROWS / edgepc_larger(donor.rows, EDGEPC_NEW_CLASS_ROWS);
    const edgepc_source source = {state->saved.records + edgepc_learner_start(donor_index), 1,
                                  donor.pseudo_share, share};
    edgepc_learner *const own = &state->saved.learners[edgepc_learner_of(label)];
    own->shape = donor.shape;
    own->rows = share * donor.rows;
    own->pseudo_share = share * donor.pseudo_share;
    /* There is no room to remember what it borrowed, so the donor's origin stands for that. */
    own->given_share =
        own->rows / edgepc_larger(edgepc_origin->pieces[donor.shape].rows, own->rows + EDGEPC_TINY);
    fill(state, edgepc_learner_of(label), source);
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
    if (!edgepc_has_updates(state)) {
        return EDGEPC_OK;
    }
    edgepc_finish_review(state);
    if (label < EDGEPC_KNOWN_CLASSES) {
        edgepc_restart_learner(state, learner);
    } else {
        state->saved.learners[learner].shape = EDGEPC_UNUSED;
        memset(state->saved.names[label - EDGEPC_KNOWN_CLASSES], 0, EDGEPC_NAME_BYTES);
        state->smoothing.follows = 0;
        state->latest.valid = 0;
    }
    edgepc_clear_record(state, label);
    state->saved.gauges.baselines[label] = edgepc_class_baselines[label];
    state->pooling.is_due = 1;
    edgepc_finish_review(state);
    return EDGEPC_OK;
}
