/* The upward pass: one row's log-value in every unit of a piece. */
#include "edgepc_internal.h"
#include "edgepc_triangle.h"

float edgepc_total(const float *values, int count)
{
    float total = 0.0f;
    for (int index = 0; index < count; index++) {
        total += values[index];
    }
    return total;
}

float edgepc_add_logs(float a, float b)
{
    const float high = edgepc_larger(a, b);
    const float low = edgepc_smaller(a, b);
    return isinf(low) ? high : high + logf(1.0f + expf(low - high));
}

/* The log of one tally's share among several. It is finite even if they are all 0. */
static float log_share(const float *tallies, int count, int chosen)
{
    const float total = edgepc_total(tallies, count) + (float)count * EDGEPC_TINY;
    return logf((tallies[chosen] + EDGEPC_TINY) / total);
}

static float binomial_value(const edgepc_scratch *scratch, const edgepc_block *leaf, const float *tallies)
{
    float result = 0.0f;
    for (int position = 0; position < leaf->fan; position++, tallies += EDGEPC_OUTCOMES) {
        const int feature = leaf->links[position];
        const float successes = scratch->values[feature];
        const float failures = (float)(edgepc_features[feature].size - 1) - successes;
        if (successes > 0.0f) { /* Both tests fail for a missing value. */
            result += successes * log_share(tallies, EDGEPC_OUTCOMES, EDGEPC_SUCCESS);
        }
        if (failures > 0.0f) {
            result += failures * log_share(tallies, EDGEPC_OUTCOMES, EDGEPC_FAILURE);
        }
    }
    return result;
}

static float categorical_value(const edgepc_scratch *scratch, const edgepc_block *leaf, const float *tallies)
{
    float result = 0.0f;
    for (int position = 0; position < leaf->fan; position++) {
        const int feature = leaf->links[position];
        const int size = edgepc_features[feature].size;
        if (!isnan(scratch->values[feature])) {
            result += log_share(tallies, size, (int)scratch->values[feature]);
        }
        tallies += size;
    }
    return result;
}

static float product_value(const float *units, const edgepc_piece *piece, const edgepc_block *product,
                           int unit)
{
    float result = 0.0f;
    for (int child = 0; child < product->fan; child++) {
        result += units[edgepc_child(piece, product, child)->first_unit + unit];
    }
    return result;
}

float edgepc_highest_child(const float *units, const edgepc_piece *piece, const edgepc_block *sum, int unit)
{
    float highest = -INFINITY;
    for (int child = 0; child < sum->fan; child++) {
        highest = edgepc_larger(units[edgepc_child(piece, sum, child)->first_unit + unit], highest);
    }
    return highest;
}

static float sum_value(const float *units, const edgepc_piece *piece, const edgepc_block *sum, int unit,
                       const float *tallies)
{
    const float highest = edgepc_highest_child(units, piece, sum, unit);
    float weighted = 0.0f;
    float total = 0.0f;
    for (int child = 0; child < sum->fan; child++) {
        const float tally = tallies[child] + EDGEPC_TINY;
        weighted += tally * expf(units[edgepc_child(piece, sum, child)->first_unit + unit] - highest);
        total += tally;
    }
    return highest + logf(weighted / total);
}

static float exponentiate(const float *units, const edgepc_block *block, float *out)
{
    const float *const values = units + block->first_unit;
    float highest = -INFINITY;
    for (int unit = 0; unit < block->width; unit++) {
        highest = edgepc_larger(values[unit], highest);
    }
    for (int unit = 0; unit < block->width; unit++) {
        out[unit] = expf(values[unit] - highest);
    }
    return highest;
}

float edgepc_exponentiate_children(edgepc_scratch *scratch, const edgepc_piece *piece,
                                   const edgepc_block *einsum)
{
    const float left = exponentiate(scratch->units, edgepc_child(piece, einsum, EDGEPC_LEFT), scratch->first);
    const float right =
        exponentiate(scratch->units, edgepc_child(piece, einsum, EDGEPC_RIGHT), scratch->second);
    return left + right;
}

/* Without the highest values, which edgepc_exponentiate_children has taken out. */
static float einsum_value(const edgepc_scratch *scratch, const edgepc_piece *piece,
                          const edgepc_block *einsum, const float *tallies)
{
    const int lefts = edgepc_child(piece, einsum, EDGEPC_LEFT)->width;
    const int rights = edgepc_child(piece, einsum, EDGEPC_RIGHT)->width;
    float weighted = 0.0f;
    for (int left = 0; left < lefts; left++) {
        weighted += scratch->first[left] * edgepc_dot(tallies + left * rights, scratch->second, rights);
    }
    const float total = edgepc_total(tallies, lefts * rights);
    return logf(edgepc_larger(weighted / total, EDGEPC_TINY));
}

static float unit_value(edgepc_scratch *scratch, const edgepc_piece *piece, const edgepc_block *block,
                        int unit, const float *record)
{
    switch (block->kind) {
    case EDGEPC_GAUSSIAN:
        return edgepc_gaussian_value(scratch, block, record);
    case EDGEPC_MULTIVARIATE:
        return edgepc_multivariate_value(scratch, block, record);
    case EDGEPC_BINOMIAL:
        return binomial_value(scratch, block, record);
    case EDGEPC_CATEGORICAL:
        return categorical_value(scratch, block, record);
    case EDGEPC_PRODUCT:
        return product_value(scratch->units, piece, block, unit);
    case EDGEPC_EINSUM:
        return einsum_value(scratch, piece, block, record);
    default:
        return sum_value(scratch->units, piece, block, unit, record);
    }
}

const float *edgepc_evaluate(edgepc_scratch *scratch, const edgepc_piece *piece, const float *records)
{
    for (const edgepc_block *block = piece->blocks; block <= edgepc_root(piece); block++) {
        const float shift =
            block->kind == EDGEPC_EINSUM ? edgepc_exponentiate_children(scratch, piece, block) : 0.0f;
        for (int unit = 0; unit < block->width; unit++) {
            const float *const record = records + edgepc_record_start(block, unit);
            scratch->units[block->first_unit + unit] =
                shift + unit_value(scratch, piece, block, unit, record);
        }
    }
    return scratch->units + edgepc_root(piece)->first_unit;
}
