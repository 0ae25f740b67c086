/* From the user's row to the values that leaves see. */
#include "edgepc_internal.h"

static int is_one_of(float x, int size)
{
    return x >= 0.0f && x < (float)size && x == (float)(int)x;
}

int edgepc_row_is_valid(const float *x)
{
    for (int feature = 0; feature < EDGEPC_FEATURES; feature++) {
        const edgepc_feature *described = &edgepc_features[feature];
        if (isinf(x[feature])) {
            return 0;
        }
        if (described->family == EDGEPC_COUNT && !isnan(x[feature]) &&
            !is_one_of(x[feature], described->size)) {
            return 0;
        }
    }
    return 1;
}

float edgepc_decoded(int feature, float value)
{
    const edgepc_feature *const described = &edgepc_features[feature];
    for (int index = 0; index < described->code_count; index++) {
        if (value == described->codes[index].value) {
            return described->codes[index].stand_in;
        }
    }
    return described->family == EDGEPC_CATEGORY && !is_one_of(value, described->size) ? NAN : value;
}

static float transformed(const edgepc_input *input, float x, float *jacobian)
{
    float value = (x - input->centre - input->centre_rest) * input->inverse_scale;
    value = edgepc_larger(edgepc_smaller(value, EDGEPC_LARGEST_STANDARD), -EDGEPC_LARGEST_STANDARD);
    *jacobian -= input->log_scale;
    if (!input->warp) {
        return value;
    }
    /* asinh, written out because its derivative needs the same root. */
    const float root = sqrtf(1.0f + value * value);
    const float size = logf(fabsf(value) + root);
    *jacobian -= logf(root);
    return value < 0.0f ? -size : size;
}

static float log_binomial_coefficient(int trials, int successes)
{
    const float *factorials = edgepc_log_factorials;
    return factorials[trials] - factorials[successes] - factorials[trials - successes];
}

float edgepc_read_row(edgepc_scratch *scratch, const edgepc_input *inputs, const float *x)
{
    float jacobian = 0.0f;
    scratch->missing = 0;
    for (int feature = 0; feature < EDGEPC_FEATURES; feature++) {
        const edgepc_feature *described = &edgepc_features[feature];
        float value = edgepc_decoded(feature, x[feature]);
        if (isnan(value)) {
            scratch->missing++;
        } else if (described->family == EDGEPC_REAL) {
            value = transformed(&inputs[feature], value, &jacobian);
        } else if (described->family == EDGEPC_COUNT) {
            jacobian += log_binomial_coefficient(described->size - 1, (int)value);
        }
        scratch->values[feature] = value;
    }
    return jacobian;
}

void edgepc_drop_glitches(edgepc_scratch *scratch, const edgepc_input *inputs)
{
    for (int feature = 0; feature < EDGEPC_FEATURES; feature++) {
        if (fabsf(scratch->values[feature]) > inputs[feature].limit) {
            scratch->values[feature] = NAN;
            scratch->missing++;
        }
    }
}
