/* From the roots of all branches to the model's answers. */
#include "edgepc_internal.h"

/* Adds one branch's log-likelihood to a class's mixture. */
static void mix_in(edgepc_state *state, int label, float value, float weight)
{
    if (weight > 0.0f) {
        state->latest.joint[label] = edgepc_add_logs(state->latest.joint[label], value + logf(weight));
        state->scratch.weights[label] += weight;
    }
}

static void mix_in_frozen(edgepc_state *state, const edgepc_branch *branch, float jacobian)
{
    for (int index = 0; index < branch->piece_count; index++) {
        const edgepc_piece *const piece = &branch->pieces[index];
        const float *const roots =
            edgepc_evaluate(&state->scratch, piece, branch->records + piece->first_record);
        for (int unit = 0; unit < edgepc_root(piece)->width; unit++) {
            const int label = piece->labels[unit];
            const int is_factory = branch == edgepc_frozen;
            if (is_factory) {
                state->latest.factory[label] = roots[unit] + jacobian;
            }
            if (!is_factory || !state->saved.classes[label].overruled) {
                mix_in(state, label, roots[unit] + jacobian, branch->weight);
            }
        }
    }
}

static void mix_in_local(edgepc_state *state, float jacobian)
{
    state->latest.jacobian = jacobian;
    int label = 0; /* The learners' roots are the classes in order. */
    for (int learner = 0; learner < EDGEPC_LEARNERS; learner++) {
        const edgepc_piece *const piece = edgepc_shape_of(state, learner);
        if (piece == NULL) {
            label++;
            continue;
        }
        const float *const records = state->saved.records + edgepc_learner_start(learner);
        const float *const roots = edgepc_evaluate(&state->scratch, piece, records);
        for (int unit = 0; unit < edgepc_root(piece)->width; unit++, label++) {
            state->latest.local[label] = roots[unit] + jacobian;
            mix_in(state, label, roots[unit] + jacobian, edgepc_origin->weight);
        }
    }
}

/* Until the first update the model is the bundle's, which usually has no local branch. */
static int uses_local(const edgepc_state *state)
{
    return EDGEPC_LEARNS && (EDGEPC_BUNDLE_HAS_LOCAL || edgepc_has_updates(state));
}

static void mix_branches(edgepc_state *state, const float *x)
{
    const edgepc_input *read = NULL; /* Branches with equal inputs share the array. */
    float jacobian = 0.0f;
    for (int index = 0; index < EDGEPC_FROZEN_BRANCHES + uses_local(state); index++) {
        const edgepc_branch *const branch =
            index < EDGEPC_FROZEN_BRANCHES ? &edgepc_frozen[index] : edgepc_origin;
        if (branch->inputs != read) {
            read = branch->inputs;
            jacobian = edgepc_read_row(&state->scratch, read, x);
        }
        if (branch == edgepc_origin) {
            mix_in_local(state, jacobian);
        } else {
            mix_in_frozen(state, branch, jacobian);
        }
    }
}

int edgepc_evaluate_row(edgepc_state *state, const float *x)
{
    edgepc_latest *const latest = &state->latest;
    if (latest->valid && memcmp(latest->row, x, sizeof latest->row) == 0) {
        return 1;
    }
    if (!edgepc_row_is_valid(x)) {
        return 0;
    }
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        latest->joint[label] = -INFINITY;
        latest->factory[label] = -INFINITY;
        latest->local[label] = -INFINITY;
        state->scratch.weights[label] = 0.0f;
    }
    mix_branches(state, x);
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        if (state->scratch.weights[label] > 0.0f) {
            latest->joint[label] -= logf(state->scratch.weights[label]);
        }
    }
    memcpy(latest->row, x, sizeof latest->row);
    latest->incomplete = state->scratch.missing > 0;
    latest->valid = 1;
    return 1;
}

int edgepc_best(const float *values)
{
    int best = 0;
    for (int label = 1; label < EDGEPC_CLASSES; label++) {
        if (values[label] > values[best]) {
            best = label;
        }
    }
    return best;
}

void edgepc_normalise(float *proba)
{
    const float total = edgepc_total(proba, EDGEPC_CLASSES);
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        proba[label] /= total;
    }
}

static void posterior(const edgepc_state *state, const float *log_likelihoods, float *proba)
{
    const float highest = log_likelihoods[edgepc_best(log_likelihoods)];
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        proba[label] =
            edgepc_prior_of(state, label) * expf((log_likelihoods[label] - highest) / EDGEPC_TEMPERATURE);
    }
    edgepc_normalise(proba);
}

void edgepc_posterior_of_all(edgepc_state *state)
{
    posterior(state, state->latest.joint, state->scratch.proba);
}

float edgepc_known_share(const float *proba)
{
    float known = 0.0f;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        known += edgepc_classes[label].in_factory ? proba[label] : 0.0f;
    }
    return known;
}

/* Classes that the factory lacks keep their share. */
void edgepc_blend(edgepc_state *state)
{
    float *const proba = state->scratch.proba;
    const float trust = state->saved.trust;
    const float known = edgepc_known_share(proba);
    posterior(state, state->latest.factory, state->scratch.factory_proba);
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        if (edgepc_classes[label].in_factory) {
            proba[label] =
                trust * proba[label] + (1.0f - trust) * known * state->scratch.factory_proba[label];
        }
    }
}

int edgepc_predict(edgepc_state *state, const float *x, float *proba)
{
    if (!edgepc_evaluate_row(state, x)) {
        return EDGEPC_BAD_VALUE;
    }
    edgepc_posterior_of_all(state);
    edgepc_blend(state);
    if (proba != NULL) {
        memcpy(proba, state->scratch.proba, sizeof state->scratch.proba);
    }
    return edgepc_best(state->scratch.proba);
}

float edgepc_log_prob(edgepc_state *state, const float *x)
{
    if (!edgepc_evaluate_row(state, x)) {
        return NAN;
    }
    float result = -INFINITY;
    float total_prior = 0.0f;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        if (edgepc_has_class(state, label)) {
            result =
                edgepc_add_logs(result, state->latest.joint[label] + logf(edgepc_prior_of(state, label)));
            total_prior += edgepc_prior_of(state, label);
        }
    }
    return result - logf(total_prior);
}
