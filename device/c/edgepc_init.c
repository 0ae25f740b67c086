/* The states that a model can start from. */
#include "edgepc_internal.h"

/* A wrong size here means that the compiler pads the state, or that `int` is too small to index it. */
typedef char state_has_its_stated_size[sizeof(edgepc_state) == EDGEPC_RAM_BYTES ? 1 : -1];
typedef char slot_has_its_stated_size[sizeof(edgepc_saved) == EDGEPC_SLOT_BYTES ? 1 : -1];
typedef char int_has_32_bits[sizeof(int) >= 4 ? 1 : -1];

void edgepc_reset(edgepc_state *state)
{
    memset(&state->saved, 0, sizeof state->saved);
    state->saved.new_classes = EDGEPC_NEW_CLASSES;
    state->saved.trust = EDGEPC_FIRST_TRUST;
    /* Others taught a bundle's local branch, on their ground: one early mistake shows a change. */
    state->saved.record.surprise = EDGEPC_BUNDLE_HAS_LOCAL ? EDGEPC_FIRST_SURPRISE : 0.0f;
    state->latest.valid = 0;
    edgepc_mark_gap(state);
    edgepc_reset_gauges(state);
    edgepc_reset_spreads(state);
    state->forgetting.is_active = 0;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        state->saved.classes[label].overruled = edgepc_classes[label].overruled;
        state->saved.classes[label].objections = edgepc_classes[label].overruled ? EDGEPC_OVERRULING : 0.0f;
    }
    for (int learner = 0; learner < EDGEPC_LEARNERS; learner++) {
        if (learner < edgepc_origin->piece_count) {
            edgepc_restart_learner(state, learner);
        } else {
            state->saved.learners[learner].shape = EDGEPC_UNUSED;
        }
    }
}

void edgepc_become_as_exported(edgepc_state *state)
{
    edgepc_reset(state);
#if EDGEPC_HAS_STATE
    memcpy(&state->saved, edgepc_exported_state, sizeof state->saved);
    edgepc_reset_gauges(state);
#endif
}

void edgepc_init(edgepc_state *state)
{
    memset(state, 0, sizeof *state);
    edgepc_become_as_exported(state);
}
