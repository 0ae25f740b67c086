/* A Gaussian leaf: an independent normal for each feature.
 *
 * variance = (scatter + strength * spread) / (count + strength) + floor
 * The scatter is the sum of squared offsets from the mean, so no large sums are ever subtracted.
 */
#include "edgepc_internal.h"

#define TWO_PI 6.2831853f

static int place_of(int position)
{
    return EDGEPC_GAUSSIAN_HEAD + position * EDGEPC_FEATURE_FLOATS;
}

static float normaliser_of(const float *own)
{
    return -0.5f * logf(TWO_PI * own[EDGEPC_FEATURE_VARIANCE]);
}

static float scatter_of(const edgepc_prior *prior, int position, const float *own)
{
    const float mass = own[EDGEPC_FEATURE_COUNT] + prior->strength;
    const float with_prior = (own[EDGEPC_FEATURE_VARIANCE] - prior->floor) * mass;
    return edgepc_larger(with_prior - prior->strength * prior->spread[position], 0.0f);
}

/* Keeps a share of one feature's rows, and adds rows with this count, mean and scatter. */
static void combine(const edgepc_prior *prior, int position, float *own, float kept, float count, float mean,
                    float scatter)
{
    const float before = kept * own[EDGEPC_FEATURE_COUNT];
    const float added_share = count / (before + count + EDGEPC_TINY);
    const float offset = mean - own[EDGEPC_FEATURE_MEAN];
    scatter += kept * scatter_of(prior, position, own) + before * added_share * offset * offset;
    const float with_prior = scatter + prior->strength * prior->spread[position];
    own[EDGEPC_FEATURE_COUNT] = before + count;
    own[EDGEPC_FEATURE_MEAN] += added_share * offset;
    own[EDGEPC_FEATURE_VARIANCE] = with_prior / (before + count + prior->strength) + prior->floor;
}

static void normalise(const edgepc_block *leaf, float *record)
{
    record[EDGEPC_NORMALISER] = 0.0f;
    for (int position = 0; position < leaf->fan; position++) {
        record[EDGEPC_NORMALISER] += normaliser_of(record + place_of(position));
    }
}

float edgepc_gaussian_value(const edgepc_scratch *scratch, const edgepc_block *leaf, const float *record)
{
    float result = record[EDGEPC_NORMALISER];
    for (int position = 0; position < leaf->fan; position++) {
        const float *const own = record + place_of(position);
        const float offset = scratch->values[leaf->links[position]] - own[EDGEPC_FEATURE_MEAN];
        result -= isnan(offset) ? normaliser_of(own) : 0.5f * offset * offset / own[EDGEPC_FEATURE_VARIANCE];
    }
    return result;
}

void edgepc_gaussian_learn(const edgepc_scratch *scratch, const edgepc_block *leaf, float *record, float flow)
{
    for (int position = 0; position < leaf->fan; position++) {
        const float value = scratch->values[leaf->links[position]];
        if (!isnan(value)) {
            combine(leaf->prior, position, record + place_of(position), 1.0f, flow, value, 0.0f);
        }
    }
    normalise(leaf, record);
}

void edgepc_gaussian_mix(const edgepc_block *leaf, float *record, float kept, const float *source,
                         float share)
{
    for (int position = 0; position < leaf->fan; position++) {
        const float *const other = source + place_of(position);
        const float count = share * other[EDGEPC_FEATURE_COUNT];
        const float scatter = share * scatter_of(leaf->prior, position, other);
        combine(leaf->prior, position, record + place_of(position), kept, count, other[EDGEPC_FEATURE_MEAN],
                scatter);
    }
    normalise(leaf, record);
}
