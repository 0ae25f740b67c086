/* Time as evidence: the ground seldom changes between one row and the next.
 *
 * This is the forward pass of a hidden Markov model, as in stream/smoothing.py.
 */
#include "edgepc_internal.h"

void edgepc_mark_gap(edgepc_state *state)
{
    state->smoothing.follows = 0;
    memset(state->watching.seen, 0, sizeof state->watching.seen); /* The alarm's baselines settle anew. */
}

static float total_prior(const edgepc_state *state)
{
    float total = 0.0f;
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        total += edgepc_prior_of(state, label);
    }
    return total;
}

static void filter(const edgepc_state *state, float *proba)
{
    const float all_priors = total_prior(state);
    for (int label = 0; label < EDGEPC_CLASSES; label++) {
        if (proba[label] > 0.0f && edgepc_has_class(state, label)) {
            const float prior = edgepc_prior_of(state, label) / all_priors;
            const float expected =
                (1.0f - EDGEPC_CHANGE) * state->smoothing.belief[label] + EDGEPC_CHANGE * prior;
            proba[label] = expected * expf(EDGEPC_EVIDENCE_WEIGHT * logf(proba[label] / prior));
        }
    }
    edgepc_normalise(proba);
}

int edgepc_smooth(edgepc_state *state, float *proba)
{
    if (state->smoothing.follows) {
        filter(state, proba);
    }
    memcpy(state->smoothing.belief, proba, sizeof state->smoothing.belief);
    state->smoothing.follows = edgepc_total(proba, EDGEPC_CLASSES) > 0.0f; /* A NAN must not last. */
    return edgepc_best(proba);
}
