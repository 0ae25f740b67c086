/* Mixing the rows of two units. That is how a class starts, forgets and is reset. */
#include "edgepc_internal.h"

static void mix_tallies(const edgepc_block *block, float *tallies, float kept, float pseudo_share,
                        const edgepc_source *source)
{
    const float own_pseudo_count = pseudo_share * block->prior->strength;
    const float source_pseudo_count = source->pseudo_share * block->prior->strength;
    for (int index = 0; index < block->record_floats; index++) {
        const float own = edgepc_larger(tallies[index] - own_pseudo_count, 0.0f);
        const float added = edgepc_larger(source->record[index] - source_pseudo_count, 0.0f);
        tallies[index] = kept * own + source->share * added + own_pseudo_count;
    }
}

void edgepc_mix_unit(edgepc_state *state, int learner, const edgepc_block *block, float *record, float kept,
                     const edgepc_source *source)
{
    if (block->kind == EDGEPC_MULTIVARIATE) {
        const float *const spread =
            source->is_local ? edgepc_spread_of(state, block, source->record) : block->prior->spread;
        const edgepc_unit other = {block, source->record, spread};
        const float *const own_spread = edgepc_spread_of(state, block, record);
        edgepc_multivariate_mix(&state->scratch, record, own_spread, kept, &other, source->share);
    } else if (block->kind == EDGEPC_GAUSSIAN) {
        edgepc_gaussian_mix(block, record, kept, source->record, source->share);
    } else {
        mix_tallies(block, record, kept, state->saved.learners[learner].pseudo_share, source);
    }
}
