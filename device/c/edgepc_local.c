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

int edgepc_class_count(const edgepc_state *state)
{
    int count = 0;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        count += edgepc_has_class(state, label);
    }
    return count;
}

/* A class that the factory lacks may be the only one that has seen today's ground, and would then claim
 * its neighbours' rows too. So its prior starts small, and grows as it learns. */
float edgepc_prior_of(const edgepc_state *state, int label)
{
    const edgepc_class *const given = &edgepc_classes[label];
    if (given->in_factory || !edgepc_has_class(state, label)) {
        return given->prior;
    }
    const float taught = state->saved.classes[label].taught;
    if (taught >= EDGEPC_SECOND_STAGE_END) {
        return edgepc_larger(EDGEPC_GROWN_PRIOR, given->prior);
    }
    const float share =
        taught < EDGEPC_FIRST_STAGE_END ? EDGEPC_FIRST_STAGE_SHARE : EDGEPC_SECOND_STAGE_SHARE;
    return edgepc_larger(share * EDGEPC_GROWN_PRIOR, given->prior);
}

int edgepc_visit_units(edgepc_state *state, int32_t *cursor, uint32_t most_work, edgepc_visitor visit)
{
    for (int learner = 0; learner < EDGEPC_LEARNERS; learner++) {
        const edgepc_piece *const piece = edgepc_shape_of(state, learner);
        for (int index = 0; piece != NULL && index < piece->block_count; index++) {
            const edgepc_block *const block = &piece->blocks[index];
            for (int unit = 0; unit < block->width; unit++) {
                const int in_piece = edgepc_record_start(block, unit);
                const int place = edgepc_learner_start(learner) + in_piece;
                if (place < *cursor || block->record_floats == 0) {
                    continue;
                }
                if (state->scratch.work > most_work) {
                    return 0;
                }
                visit(state, learner, block, state->saved.records + place,
                      edgepc_origin->records + piece->first_record + in_piece);
                *cursor = place + block->record_floats;
                state->latest.valid = 0;
            }
        }
    }
    return 1;
}
