/* Learning one row: score it, move the trust, and add it to its class. */
#include "edgepc_internal.h"

/* The 64-bit FNV-1a hash. */
#define HASH_START 0xcbf29ce484222325u
#define HASH_PRIME 0x100000001b3u

static void hash(const void *data, size_t size, uint32_t salt, uint32_t out[2])
{
    const unsigned char *const bytes = (const unsigned char *)data;
    uint64_t value = HASH_START ^ salt;
    for (size_t index = 0; index < size; index++) {
        value = (value ^ bytes[index]) * HASH_PRIME;
    }
    out[0] = (uint32_t)value;
    out[1] = (uint32_t)(value >> 32);
}

void edgepc_set_serial(edgepc_state *state, const void *serial, size_t size)
{
    hash(serial, size, 0, state->serial);
}

/* C has no source of chance, but the noise in a first row is one. So the id is new after each reset. */
static void draw_device_id(edgepc_state *state, const float *x, int label)
{
    hash(x, EDGEPC_FEATURES * sizeof *x, (uint32_t)label, state->saved.device);
    memcpy(state->saved.device + 2, state->serial, sizeof state->serial);
}

static void count_update(edgepc_saved *saved, int label)
{
    saved->updates_low++;
    saved->updates_high += saved->updates_low == 0;
    saved->classes[label].rows += saved->classes[label].rows < UINT32_MAX;
}

/* The class that explains the latest row best. */
static int likeliest_class(edgepc_state *state)
{
    float *const log_joint = state->scratch.proba;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        log_joint[label] = state->latest.joint[label] + logf(edgepc_prior_of(state, label) + EDGEPC_TINY);
    }
    return edgepc_best(log_joint);
}

/* Puts the row, as it is learned, in the scratch space. */
static void read_learnable(edgepc_state *state, const float *x)
{
    edgepc_read_row(&state->scratch, edgepc_origin->inputs, x);
    edgepc_drop_glitches(&state->scratch, edgepc_origin->inputs);
}

static int check_update(edgepc_state *state, const float *x, int label)
{
    if (!EDGEPC_LEARNS) {
        return EDGEPC_FROZEN;
    }
    if (label < 0 || label >= EDGEPC_CLASSES) {
        return EDGEPC_BAD_LABEL;
    }
    if (!edgepc_row_is_valid(x)) {
        return EDGEPC_BAD_VALUE;
    }
    if (!edgepc_may_learn(state)) {
        return EDGEPC_NOT_CALM;
    }
    if (edgepc_has_class(state, label)) {
        return EDGEPC_OK;
    }
    read_learnable(state, x);
    return state->scratch.missing < EDGEPC_FEATURES ? EDGEPC_OK : EDGEPC_BAD_VALUE;
}

int edgepc_update(edgepc_state *state, const float *x, int label)
{
    const int error = check_update(state, x, label);
    if (error != EDGEPC_OK) {
        return error;
    }
    edgepc_note_lesson(state, x);
    if (!edgepc_has_updates(state)) {
        draw_device_id(state, x, label);
        state->latest.valid = 0; /* The local branch joins the model. */
    }
    count_update(&state->saved, label);
    edgepc_evaluate_row(state, x);
    if (!edgepc_has_class(state, label)) {
        edgepc_start_class(state, label, likeliest_class(state));
        edgepc_evaluate_row(state, x);
    }
    const float worth = edgepc_score_row(state, label);
    state->scratch.work = 0;
    read_learnable(state, x);
    edgepc_descend(state, label, worth);
    edgepc_plan_forgetting(state, label);
    state->pooling.is_due |= edgepc_pooling_is_due(state->saved.record.learned);
    edgepc_advance_review(state);
    return EDGEPC_OK;
}

edgepc_status edgepc_get_status(const edgepc_state *state)
{
    const edgepc_saved *const saved = &state->saved;
    edgepc_status status;
    status.updates = (uint64_t)saved->updates_high << 32 | saved->updates_low;
    status.local_weight = status.updates > 0 || EDGEPC_BUNDLE_HAS_LOCAL ? saved->trust : 0.0f;
    status.factory_accuracy = saved->scored > 0.0f ? saved->factory_hits / saved->scored : NAN;
    status.adapted_accuracy = saved->scored > 0.0f ? saved->adapted_hits / saved->scored : NAN;
    return status;
}
