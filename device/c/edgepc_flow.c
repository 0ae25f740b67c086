/* The downward pass: route a row by the circuit's own posterior, and add it to the units that it reaches. */
#include "edgepc_internal.h"
#include "edgepc_triangle.h"

static void learn_binomial(const edgepc_scratch *scratch, const edgepc_block *leaf, float *tallies,
                           float flow)
{
    for (int position = 0; position < leaf->fan; position++, tallies += EDGEPC_OUTCOMES) {
        const int feature = leaf->links[position];
        const float successes = scratch->values[feature];
        if (!isnan(successes)) {
            tallies[EDGEPC_SUCCESS] += flow * successes;
            tallies[EDGEPC_FAILURE] += flow * ((float)(edgepc_features[feature].size - 1) - successes);
        }
    }
}

static void learn_categorical(const edgepc_scratch *scratch, const edgepc_block *leaf, float *tallies,
                              float flow)
{
    for (int position = 0; position < leaf->fan; position++) {
        const int feature = leaf->links[position];
        if (!isnan(scratch->values[feature])) {
            tallies[(int)scratch->values[feature]] += flow;
        }
        tallies += edgepc_features[feature].size;
    }
}

static void pass_through_product(edgepc_scratch *scratch, const edgepc_piece *piece,
                                 const edgepc_block *product, int unit, float flow)
{
    for (int child = 0; child < product->fan; child++) {
        scratch->flows[edgepc_child(piece, product, child)->first_unit + unit] += flow;
    }
}

static void learn_sum(edgepc_scratch *scratch, const edgepc_piece *piece, const edgepc_block *sum, int unit,
                      float *tallies, float flow)
{
    const float highest = edgepc_highest_child(scratch->units, piece, sum, unit);
    float *const shares = scratch->first;
    for (int child = 0; child < sum->fan; child++) {
        const float value = scratch->units[edgepc_child(piece, sum, child)->first_unit + unit];
        shares[child] = (tallies[child] + EDGEPC_TINY) * expf(value - highest);
    }
    const float total = edgepc_total(shares, sum->fan);
    for (int child = 0; child < sum->fan; child++) {
        const float passed = flow * (shares[child] / total);
        tallies[child] += passed;
        scratch->flows[edgepc_child(piece, sum, child)->first_unit + unit] += passed;
    }
}

static void learn_einsum(edgepc_scratch *scratch, const edgepc_piece *piece, const edgepc_block *einsum,
                         float *tallies, float flow)
{
    const edgepc_block *const lefts = edgepc_child(piece, einsum, EDGEPC_LEFT);
    const edgepc_block *const rights = edgepc_child(piece, einsum, EDGEPC_RIGHT);
    /* A pair that has seen nothing can still take a row that no other pair explains. */
    const float least = EDGEPC_TINY * (1.0f + edgepc_total(tallies, (int)einsum->record_floats));
    edgepc_exponentiate_children(scratch, piece, einsum);
    float total = 0.0f;
    for (int left = 0; left < lefts->width; left++) {
        for (int right = 0; right < rights->width; right++) {
            const float tally = edgepc_larger(tallies[left * rights->width + right], least);
            total += tally * scratch->first[left] * scratch->second[right];
        }
    }
    for (int left = 0; left < lefts->width; left++) {
        for (int right = 0; right < rights->width; right++, tallies++) {
            const float share =
                edgepc_larger(*tallies, least) * scratch->first[left] * scratch->second[right];
            const float passed = flow * (share / total);
            *tallies += passed;
            scratch->flows[lefts->first_unit + left] += passed;
            scratch->flows[rights->first_unit + right] += passed;
        }
    }
}

static void learn_unit(edgepc_scratch *scratch, const edgepc_piece *piece, const edgepc_block *block,
                       int unit, float *record, float flow)
{
    switch (block->kind) {
    case EDGEPC_GAUSSIAN:
        edgepc_gaussian_learn(scratch, block, record, flow);
        break;
    case EDGEPC_MULTIVARIATE:
        edgepc_multivariate_learn(scratch, block, record, flow);
        break;
    case EDGEPC_BINOMIAL:
        learn_binomial(scratch, block, record, flow);
        break;
    case EDGEPC_CATEGORICAL:
        learn_categorical(scratch, block, record, flow);
        break;
    case EDGEPC_PRODUCT:
        pass_through_product(scratch, piece, block, unit, flow);
        break;
    case EDGEPC_EINSUM:
        learn_einsum(scratch, piece, block, record, flow);
        break;
    default:
        learn_sum(scratch, piece, block, unit, record, flow);
    }
}

void edgepc_descend(edgepc_state *state, int label, float worth)
{
    edgepc_scratch *const scratch = &state->scratch;
    const int learner = edgepc_learner_of(label);
    const edgepc_piece *const piece = edgepc_shape_of(state, learner);
    float *const records = state->saved.records + edgepc_learner_start(learner);
    const int root_unit = label < EDGEPC_KNOWN_CLASSES ? label - piece->labels[0] : 0;
    edgepc_evaluate(scratch, piece, records);
    memset(scratch->flows, 0, sizeof scratch->flows);
    scratch->flows[edgepc_root(piece)->first_unit + root_unit] = worth;
    for (int index = (int)piece->block_count - 1; index >= 0; index--) {
        const edgepc_block *const block = &piece->blocks[index];
        for (int unit = 0; unit < block->width; unit++) {
            const float flow = scratch->flows[block->first_unit + unit];
            if (flow >= worth * EDGEPC_LEAST_FLOW) {
                learn_unit(scratch, piece, block, unit, records + edgepc_record_start(block, unit), flow);
            }
        }
    }
    state->saved.learners[learner].rows += worth / (float)edgepc_root(piece)->width;
    state->latest.valid = 0;
}
