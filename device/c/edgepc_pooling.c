/* Sharing what one class learns about a shift with the others.
 *
 * Multivariate leaves over the same features lean on one prior spread. Now and then, the scatter that they
 * have learned is pooled into it. That costs as much as ten predictions, so it is spread over some updates:
 * one phase gathers the new spread unit by unit, and the next hands it to the units.
 */
#include "edgepc_internal.h"
#include "edgepc_triangle.h"

enum { IDLE, GATHERING, HANDING_OUT };

const float *edgepc_spread_of(const edgepc_state *state, const edgepc_block *leaf, const float *record)
{
    if (leaf->prior->pool == EDGEPC_UNUSED) {
        return leaf->prior->spread;
    }
    const int has_new = state->pooling.phase == HANDING_OUT && record < state->saved.records + state->pooling.cursor;
    return (has_new ? state->pooling.spreads : state->saved.spreads) + edgepc_pools[leaf->prior->pool].start;
}

void edgepc_reset_spreads(edgepc_state *state)
{
    state->pooling.phase = IDLE;
    for (int index = 0; index < EDGEPC_POOLS; index++) {
        const edgepc_pool *const pool = &edgepc_pools[index];
        const size_t bytes = (size_t)edgepc_triangle_floats((int)pool->size) * sizeof(float);
        memcpy(state->saved.spreads + pool->start, pool->prior->spread, bytes);
    }
}

void edgepc_start_pooling(edgepc_state *state)
{
    memset(&state->pooling, 0, sizeof state->pooling);
    state->pooling.phase = GATHERING;
}

/* Adds what a unit has learned to the new spread. Returns whether there was anything. */
static int gather(edgepc_state *state, const edgepc_unit *now, const float *origin, float given_share)
{
    const edgepc_prior *const prior = now->leaf->prior;
    const edgepc_unit given = {now->leaf, origin, prior->spread};
    const float rows = now->record[EDGEPC_UNIT_COUNT] - given_share * origin[EDGEPC_UNIT_COUNT];
    if (rows < 0.5f * EDGEPC_ROW_WORTH * EDGEPC_LEAST_FLOW) {
        return 0;
    }
    const float share = EDGEPC_MOST_POOLED_ROWS / edgepc_larger(rows, EDGEPC_MOST_POOLED_ROWS);
    float *const total = state->pooling.spreads + edgepc_pools[prior->pool].start;
    edgepc_add_scatter(&state->scratch, now, share, total);
    edgepc_add_scatter(&state->scratch, &given, -share * given_share, total);
    state->pooling.rows[prior->pool] += share * rows;
    return 1;
}

/* Turns the gathered scatter into a spread, in which the bundle's has its say. */
static void average(edgepc_pooling *pooling)
{
    for (int index = 0; index < EDGEPC_POOLS; index++) {
        const edgepc_pool *const pool = &edgepc_pools[index];
        const float rows = pooling->rows[index];
        float *const spread = pooling->spreads + pool->start;
        edgepc_add_to_diagonal(spread, (int)pool->size, rows * EDGEPC_RIDGE_PER_FLOOR * pool->prior->floor);
        for (int entry = 0; entry < edgepc_triangle_floats((int)pool->size); entry++) {
            const float total = spread[entry] + EDGEPC_BUNDLE_ROWS * pool->prior->spread[entry];
            spread[entry] = total / (rows + EDGEPC_BUNDLE_ROWS);
        }
    }
}

/* Does this phase's work on one unit, unless that is done. Returns the steps that it took. */
static int visit_unit(edgepc_state *state, int learner, const edgepc_block *leaf, int unit)
{
    const int in_piece = edgepc_record_start(leaf, unit);
    const int place = edgepc_learner_start(learner) + in_piece;
    if (place < state->pooling.cursor) {
        return 0;
    }
    float *const record = state->saved.records + place;
    const edgepc_unit now = {leaf, record, edgepc_spread_of(state, leaf, record)};
    state->pooling.cursor = place + leaf->record_floats;
    if (state->pooling.phase == GATHERING) {
        const float *const origin = edgepc_origin->records + edgepc_shape_of(state, learner)->first_record + in_piece;
        return gather(state, &now, origin, state->saved.learners[learner].given_share);
    }
    edgepc_change_spread(&state->scratch, leaf, record, now.spread, edgepc_spread_of(state, leaf, record));
    return 1;
}

/* Returns the steps that are left. If there are any, the phase has reached every unit. */
static int visit_units(edgepc_state *state, int steps)
{
    for (int learner = 0; learner < EDGEPC_LEARNERS; learner++) {
        const edgepc_piece *const piece = edgepc_shape_of(state, learner);
        for (int index = 0; piece != NULL && index < piece->block_count; index++) {
            const edgepc_block *const block = &piece->blocks[index];
            const int is_pooled = block->kind == EDGEPC_MULTIVARIATE && block->prior->pool != EDGEPC_UNUSED;
            for (int unit = 0; is_pooled && unit < block->width && steps > 0; unit++) {
                steps -= visit_unit(state, learner, block, unit);
            }
        }
    }
    return steps;
}

static void advance(edgepc_state *state, int steps)
{
    edgepc_pooling *const pooling = &state->pooling;
    while (pooling->phase != IDLE) {
        state->latest.valid = 0;
        steps = visit_units(state, steps);
        if (steps == 0) {
            return;
        }
        if (pooling->phase == GATHERING) {
            average(pooling);
            pooling->phase = HANDING_OUT;
            pooling->cursor = 0;
        } else {
            memcpy(state->saved.spreads, pooling->spreads, sizeof pooling->spreads);
            pooling->phase = IDLE;
        }
    }
}

/* The intervals grow by a third, up to the longest. */
static int is_due(uint32_t updates)
{
    uint32_t due = EDGEPC_FIRST_POOLING;
    while (due < updates && due < 3 * EDGEPC_LONGEST_INTERVAL) {
        due += due / 3;
    }
    return due <= updates && (updates - due) % EDGEPC_LONGEST_INTERVAL == 0;
}

void edgepc_advance_pooling(edgepc_state *state)
{
    if (EDGEPC_POOLS > 0 && state->pooling.phase == IDLE && is_due(state->saved.updates_low)) {
        edgepc_start_pooling(state);
    }
    advance(state, EDGEPC_POOLING_STEPS);
}

void edgepc_finish_pooling(edgepc_state *state)
{
    advance(state, INT32_MAX);
}
