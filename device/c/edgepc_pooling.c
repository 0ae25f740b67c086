/* Sharing what one class learns about a shift with the others.
 *
 * Multivariate leaves over the same features lean on one prior spread. Now and then, the scatter that they
 * have learned is pooled into it. That costs as much as ten predictions, so --steady spreads it over
 * some updates. One phase gathers the new spread unit by unit, and the next hands it to the units.
 */
#include "edgepc_internal.h"
#include "edgepc_triangle.h"

#define LEAST_ROWS 1e-4f /* Fewer are the rounding of a unit that has learned nothing. */

enum { IDLE, GATHERING, HANDING_OUT };

const float *edgepc_spread_of(const edgepc_state *state, const edgepc_block *leaf, const float *record)
{
    if (leaf->prior->pool == EDGEPC_UNUSED) {
        return leaf->prior->spread;
    }
    const int has_new =
        state->pooling.phase == HANDING_OUT && record < state->saved.records + state->pooling.cursor;
    return (has_new ? state->pooling.spreads : state->saved.spreads) + edgepc_pools[leaf->prior->pool].start;
}

void edgepc_reset_spreads(edgepc_state *state)
{
    memset(&state->pooling, 0, sizeof state->pooling);
    for (int index = 0; index < EDGEPC_POOLS; index++) {
        const edgepc_pool *const pool = &edgepc_pools[index];
        const size_t bytes = (size_t)edgepc_triangle_floats((int)pool->size) * sizeof(float);
        memcpy(state->saved.spreads + pool->start, pool->prior->spread, bytes);
    }
}

static int is_pooled(const edgepc_block *block)
{
    return block->prior->pool != EDGEPC_UNUSED;
}

/* Adds what a unit has learned to the new spread. */
static void gather(edgepc_state *state, int learner, const edgepc_block *leaf, float *record,
                   const float *origin)
{
    if (!is_pooled(leaf)) {
        return;
    }
    const float given_share = state->saved.learners[learner].given_share;
    const float rows = record[EDGEPC_UNIT_COUNT] - given_share * origin[EDGEPC_UNIT_COUNT];
    if (rows < LEAST_ROWS) {
        return;
    }
    const edgepc_unit now = {leaf, record, edgepc_spread_of(state, leaf, record)};
    const edgepc_unit given = {leaf, origin, leaf->prior->spread};
    const float share = EDGEPC_MOST_POOLED_ROWS / edgepc_larger(rows, EDGEPC_MOST_POOLED_ROWS);
    float *const total = state->pooling.spreads + edgepc_pools[leaf->prior->pool].start;
    edgepc_add_scatter(&state->scratch, &now, share, total);
    edgepc_add_scatter(&state->scratch, &given, -share * given_share, total);
    state->pooling.rows[leaf->prior->pool] += share * rows;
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

static void hand_out(edgepc_state *state, int learner, const edgepc_block *leaf, float *record,
                     const float *origin)
{
    (void)learner;
    (void)origin;
    if (is_pooled(leaf)) {
        const int32_t start = edgepc_pools[leaf->prior->pool].start;
        edgepc_change_spread(&state->scratch, leaf, record, state->saved.spreads + start,
                             state->pooling.spreads + start);
    }
}

/* The intervals grow by a third, up to the longest. */
int edgepc_pooling_is_due(uint32_t learned)
{
    uint32_t due = EDGEPC_FIRST_POOLING;
    while (due < learned && due / 3 < EDGEPC_LONGEST_INTERVAL) {
        due += due / 3;
    }
    return due <= learned && (learned - due) % EDGEPC_LONGEST_INTERVAL == 0;
}

void edgepc_restart_gathering(edgepc_state *state)
{
    if (state->pooling.phase == GATHERING) {
        state->pooling.phase = IDLE;
        state->pooling.is_due = 1;
    }
}

void edgepc_advance_pooling(edgepc_state *state, uint32_t most_work)
{
    edgepc_pooling *const pooling = &state->pooling;
    while (EDGEPC_POOLS > 0 && (pooling->phase != IDLE || pooling->is_due)) {
        if (pooling->phase == IDLE) {
            memset(pooling, 0, sizeof *pooling);
            pooling->phase = GATHERING;
        }
        if (!edgepc_visit_units(state, &pooling->cursor, most_work,
                                pooling->phase == GATHERING ? gather : hand_out)) {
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
