/* How far to trust what the chip has learned, and the running score that decides it.
 *
 * This follows inference/kernels/trust.py, where the constants have their reasons.
 */
#include "edgepc_internal.h"

static float clipped(float value, float middle, float reach)
{
    return edgepc_smaller(edgepc_larger(value, middle - reach), middle + reach);
}

static float log_odds(float trust)
{
    return clipped(logf((trust + EDGEPC_TINY) / (1.0f - trust + EDGEPC_TINY)), 0.0f, EDGEPC_LOG_ODDS_LIMIT);
}

static float trust_of(float odds)
{
    return 1.0f / (1.0f + expf(-clipped(odds, 0.0f, EDGEPC_LOG_ODDS_LIMIT)));
}

static void follow_run(edgepc_saved *saved, int label)
{
    edgepc_track_record *const record = &saved->record;
    if (record->run_label != label + 1) {
        record->run_label = label + 1;
        record->run_trust = saved->trust;
        record->run_objections = 0.0f;
        record->doubted = 0.0f;
    }
}

/* The rows of one run are alike, so together they move the log-odds only so far. */
static void move_trust(edgepc_saved *saved, int label, float step)
{
    const float before = log_odds(saved->trust);
    const float in_run =
        clipped(before + step, log_odds(saved->record.run_trust), EDGEPC_RUN_VERDICTS * EDGEPC_TRUST_STEP);
    const float after = clipped(in_run, 0.0f, EDGEPC_LOG_ODDS_LIMIT);
    saved->trust = trust_of(after);
    saved->classes[label].lost_trust = edgepc_larger(saved->classes[label].lost_trust + before - after, 0.0f);
}

float edgepc_score_row(edgepc_state *state, int label)
{
    edgepc_saved *const saved = &state->saved;
    const edgepc_scratch *const scratch = &state->scratch;
    edgepc_posterior_of_all(state);
    const float unblended = scratch->proba[label] / (edgepc_known_share(scratch->proba) + EDGEPC_TINY);
    edgepc_blend(state);
    const int claimed = edgepc_best(scratch->factory_proba);
    const int is_right = edgepc_best(scratch->proba) == label;

    follow_run(saved, label);
    const float worth = edgepc_judge_row(state, label, claimed, is_right);
    const float advantage = unblended - scratch->factory_proba[label];
    const int is_telling =
        fabsf(advantage) > (state->latest.incomplete ? EDGEPC_DECISIVE : EDGEPC_NEGLIGIBLE);
    if (is_telling && saved->trust < 1.0f && edgepc_classes[label].in_factory) {
        move_trust(saved, label, EDGEPC_TRUST_STEP * worth * advantage);
    }

    const float kept = 1.0f - 1.0f / EDGEPC_SCORE_WINDOW;
    saved->scored = kept * saved->scored + 1.0f;
    saved->factory_hits = kept * saved->factory_hits + (float)(claimed == label);
    saved->adapted_hits = kept * saved->adapted_hits + (float)is_right;
    return worth;
}

void edgepc_clear_record(edgepc_state *state, int label)
{
    edgepc_saved *const saved = &state->saved;
    if (saved->classes[label].lost_trust > 0.0f) {
        saved->trust = trust_of(log_odds(saved->trust) + saved->classes[label].lost_trust);
    }
    memset(&saved->classes[label], 0, sizeof saved->classes[label]);
    saved->record.run_label = 0;
    for (int other = 0; other < EDGEPC_CLASSES; other++) {
        if (edgepc_classes[other].in_factory && saved->classes[other].taught > 0.0f) {
            return;
        }
    }
    saved->trust = EDGEPC_FIRST_TRUST; /* Nothing is left that could have earned or lost any. */
}
