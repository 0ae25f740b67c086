/* Checking a state. A checksum shows that flash kept the bytes, and this that the bytes were a state. */
#include "edgepc_internal.h"
#include "edgepc_triangle.h"

/* Learning stays far below this. Within it, the product of two numbers is still finite. */
#define LARGEST_NUMBER 1e18f

static int is_between(float value, float low, float high)
{
    return value >= low && value <= high;
}

static int are_between(const float *values, int count, float low, float high)
{
    for (int index = 0; index < count; index++) {
        if (!is_between(values[index], low, high)) {
            return 0;
        }
    }
    return 1;
}

static int gaussian_is_sound(const edgepc_block *leaf, const float *record)
{
    for (int position = 0; position < leaf->fan; position++) {
        const float *const own = record + EDGEPC_GAUSSIAN_HEAD + position * EDGEPC_FEATURE_FLOATS;
        if (own[EDGEPC_FEATURE_COUNT] < 0.0f || own[EDGEPC_FEATURE_VARIANCE] < leaf->prior->floor) {
            return 0;
        }
    }
    return 1;
}

static int multivariate_is_sound(const edgepc_block *leaf, const float *record)
{
    const float *const factor = record + EDGEPC_MULTIVARIATE_HEAD + leaf->fan;
    for (int row = 0; row < leaf->fan; row++) {
        if (factor[edgepc_diagonal(row)] <= 0.0f) {
            return 0;
        }
    }
    return record[EDGEPC_UNIT_COUNT] >= 0.0f;
}

static int record_is_sound(const edgepc_block *block, const float *record)
{
    const int is_real_leaf = block->kind == EDGEPC_GAUSSIAN || block->kind == EDGEPC_MULTIVARIATE;
    const float lowest = is_real_leaf ? -LARGEST_NUMBER : 0.0f; /* Tallies are never negative. */
    if (!are_between(record, (int)block->record_floats, lowest, LARGEST_NUMBER)) {
        return 0;
    }
    if (block->kind == EDGEPC_GAUSSIAN) {
        return gaussian_is_sound(block, record);
    }
    return block->kind != EDGEPC_MULTIVARIATE || multivariate_is_sound(block, record);
}

static int learner_is_sound(const edgepc_state *state, int learner)
{
    const edgepc_learner *const own = &state->saved.learners[learner];
    const int is_given = learner < edgepc_origin->piece_count;
    if (!is_given && own->shape == EDGEPC_UNUSED) {
        return 1;
    }
    if (is_given ? own->shape != learner : own->shape < 0 || own->shape >= edgepc_origin->piece_count) {
        return 0;
    }
    if (!is_between(own->given_share, 0.0f, 1.0f) || !is_between(own->pseudo_share, 0.0f, LARGEST_NUMBER) ||
        !is_between(own->rows, 0.0f, LARGEST_NUMBER)) {
        return 0;
    }
    const edgepc_piece *const piece = edgepc_shape_of(state, learner);
    const float *const records = state->saved.records + edgepc_learner_start(learner);
    for (const edgepc_block *block = piece->blocks; block <= edgepc_root(piece); block++) {
        for (int unit = 0; unit < block->width; unit++) {
            if (!record_is_sound(block, records + edgepc_record_start(block, unit))) {
                return 0;
            }
        }
    }
    return 1;
}

static int scores_are_sound(const edgepc_saved *saved)
{
    return is_between(saved->trust, 0.0f, 1.0f) && is_between(saved->scored, 0.0f, LARGEST_NUMBER) &&
           is_between(saved->factory_hits, 0.0f, saved->scored) &&
           is_between(saved->adapted_hits, 0.0f, saved->scored);
}

static int track_record_is_sound(const edgepc_state *state)
{
    const edgepc_saved *const saved = &state->saved;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        const edgepc_class_record *const own = &saved->classes[label];
        const float amounts[] = {own->taught, own->lost_trust, own->objections};
        if (!are_between(amounts, (int)(sizeof amounts / sizeof *amounts), 0.0f, LARGEST_NUMBER)) {
            return 0;
        }
        if (own->overruled && !EDGEPC_BUNDLE_HAS_LOCAL && !edgepc_has_updates(state)) {
            return 0; /* The class would have no branch. */
        }
    }
    const edgepc_track_record *const record = &saved->record;
    const float amounts[] = {record->run_objections, record->doubted, record->fit_rows, record->surprise};
    return are_between(amounts, (int)(sizeof amounts / sizeof *amounts), 0.0f, LARGEST_NUMBER) &&
           is_between(record->run_trust, 0.0f, 1.0f) && isfinite(record->usual_fit);
}

static int gauges_are_sound(const edgepc_gauges *gauges)
{
    for (int index = 0; index < EDGEPC_BANDS; index++) {
        const edgepc_feature_gauge *const own = &gauges->features[index];
        if (!isfinite(own->gauge.level) || !isfinite(own->baseline) || !(own->lowest <= own->highest)) {
            return 0;
        }
    }
    return isfinite(gauges->allowance) && isfinite(gauges->surprise.level) &&
           are_between(gauges->baselines, EDGEPC_CLASSES, -INFINITY, INFINITY);
}

int edgepc_is_sound(const edgepc_state *state)
{
    const edgepc_saved *const saved = &state->saved;
    for (int learner = 0; learner < EDGEPC_LEARNERS; learner++) {
        if (!learner_is_sound(state, learner)) {
            return 0;
        }
    }
    for (int index = 0; index < EDGEPC_NEW_CLASSES; index++) {
        if (saved->names[index][EDGEPC_NAME_BYTES - 1] != '\0') {
            return 0;
        }
    }
    return saved->new_classes == EDGEPC_NEW_CLASSES && scores_are_sound(saved) &&
           track_record_is_sound(state) && gauges_are_sound(&saved->gauges) &&
           are_between(saved->spreads, EDGEPC_SPREAD_FLOATS, -LARGEST_NUMBER, LARGEST_NUMBER);
}
