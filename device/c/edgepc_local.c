/* Finding things in the local branch.
 *
 * It has a learner for each piece of its origin, and then one for each class that the chip may start.
 * Each of those has room for the origin's largest piece, since a new class may borrow the shape of any.
 */
#include "edgepc_internal.h"

enum { GIVEN_LEARNERS = EDGEPC_LEARNERS - EDGEPC_NEW_CLASSES };

int edgepc_has_updates(const edgepc_state *state)
{
    return state->saved.updates_low != 0 || state->saved.updates_high != 0;
}

int edgepc_learner_of(int label)
{
    if (label >= EDGEPC_KNOWN_CLASSES) {
        return GIVEN_LEARNERS + label - EDGEPC_KNOWN_CLASSES;
    }
    int learner = GIVEN_LEARNERS - 1;
    while (learner > 0 && edgepc_origin->pieces[learner].labels[0] > label) {
        learner--;
    }
    return learner;
}

int edgepc_learner_start(int learner)
{
    if (learner < GIVEN_LEARNERS) {
        return (int)edgepc_origin->pieces[learner].first_record;
    }
    return EDGEPC_RECORD_FLOATS - (EDGEPC_LEARNERS - learner) * EDGEPC_LARGEST_PIECE_FLOATS;
}

const edgepc_piece *edgepc_shape_of(const edgepc_state *state, int learner)
{
    const int32_t shape = state->saved.learners[learner].shape;
    return shape == EDGEPC_UNUSED ? NULL : &edgepc_origin->pieces[shape];
}

int edgepc_has_class(const edgepc_state *state, int label)
{
    return label < EDGEPC_KNOWN_CLASSES || edgepc_shape_of(state, edgepc_learner_of(label)) != NULL;
}

float edgepc_prior_of(const edgepc_state *state, int label)
{
    return edgepc_has_class(state, label) ? edgepc_class_prior[label] : 0.0f;
}
