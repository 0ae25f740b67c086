/* A multivariate leaf: a Gaussian or Student-t with a full scale matrix, A / mass.
 *
 *     mass = count + strength
 *     A    = scatter + strength * spread + ridge * I
 *
 * The record holds the factor of A, and nothing else of it. Most rows change A by rank one, which the factor
 * takes directly. For any other change the factor is multiplied out, changed and factored again.
 */
#include "edgepc_internal.h"
#include "edgepc_triangle.h"

/* Keeps a log-density finite, so that differences of two are never NAN. */
#define LARGEST_DISTANCE 1e35f

static int factor_start(const edgepc_block *leaf)
{
    return EDGEPC_MULTIVARIATE_HEAD + leaf->fan;
}

static float mass_of(const edgepc_block *leaf, const float *record)
{
    return record[EDGEPC_UNIT_COUNT] + leaf->prior->strength;
}

/* The floor times the largest power of two up to the mass. It moves in steps, so most rows leave it alone. */
static float ridge_of(const edgepc_block *leaf, const float *record)
{
    int exponent;
    frexpf(mass_of(leaf, record), &exponent);
    return leaf->prior->floor * ldexpf(0.5f, exponent);
}

static void measure(const edgepc_block *leaf, float *record)
{
    const float *const factor = record + factor_start(leaf);
    record[EDGEPC_LOG_DETERMINANT] = edgepc_log_determinant(factor, leaf->fan, mass_of(leaf, record));
}

/* Counts the instructions of multiplying a factor out, or of factoring, as measured on a Cortex-M4. */
static void count_work(edgepc_scratch *scratch, const edgepc_block *leaf)
{
    const uint32_t size = leaf->fan;
    scratch->work += size * size * (9u + size * 5u / 8u);
}

static void multiply_out(edgepc_scratch *scratch, const edgepc_block *leaf, const float *record,
                         float *matrix)
{
    edgepc_expand(record + factor_start(leaf), leaf->fan, matrix, scratch->first);
    count_work(scratch, leaf);
}

/* Makes a record whole again after its factor was multiplied out. */
static void refactor(edgepc_scratch *scratch, const edgepc_block *leaf, float *record)
{
    edgepc_factor(record + factor_start(leaf), leaf->fan, leaf->fan, ridge_of(leaf, record));
    count_work(scratch, leaf);
    measure(leaf, record);
}

/* Fills the scratch space's offset: the row less the mean, which is NAN where the row is. */
static void take_offset(edgepc_scratch *scratch, const edgepc_block *leaf, const float *record)
{
    const float *const mean = record + EDGEPC_MULTIVARIATE_HEAD;
    for (int position = 0; position < leaf->fan; position++) {
        scratch->offset[position] = scratch->values[leaf->links[position]] - mean[position];
    }
}

/* Lists the observed positions in the scratch space's order, then the missing ones. Counts the former. */
static int sort_observed_first(edgepc_scratch *scratch, int size)
{
    if (scratch->missing == 0) {
        return size;
    }
    int observed = 0;
    for (int position = 0; position < size; position++) {
        if (!isnan(scratch->offset[position])) {
            scratch->order[observed++] = position;
        }
    }
    int listed = observed;
    for (int position = 0; position < size; position++) {
        if (isnan(scratch->offset[position])) {
            scratch->order[listed++] = position;
        }
    }
    return observed;
}

/* Copies the rows and columns that the scratch space's order lists first into its triangle. */
static void select_entries(edgepc_scratch *scratch, const float *triangle, int count)
{
    float *out = scratch->triangle;
    for (int row = 0; row < count; row++) {
        for (int column = 0; column <= row; column++) {
            *out++ = triangle[edgepc_entry(scratch->order[row], scratch->order[column])];
        }
    }
}

/* Leaves the factor of the observed features in the scratch space's triangle, and their offsets in its
 * offset. Striking a feature from a factor loses what its column gave the later rows: a term of rank one. */
static void marginalise(edgepc_scratch *scratch, const float *factor, int size, int observed)
{
    const int32_t *const order = scratch->order;
    select_entries(scratch, factor, observed);
    int from = 0;
    for (int index = observed; index < size; index++) {
        const int missing = order[index];
        while (from < observed && order[from] < missing) {
            from++;
        }
        for (int row = from; row < observed; row++) {
            scratch->first[row] = factor[edgepc_triangle_floats(order[row]) + missing];
        }
        const float weight = factor[edgepc_diagonal(missing)];
        edgepc_rank_one(scratch->triangle, observed, from, weight, scratch->first, scratch->second);
    }
    for (int row = 0; row < observed; row++) {
        scratch->offset[row] = scratch->offset[order[row]];
    }
}

float edgepc_multivariate_value(edgepc_scratch *scratch, const edgepc_block *leaf, const float *record)
{
    const float mass = mass_of(leaf, record);
    const float *factor = record + factor_start(leaf);
    float log_determinant = record[EDGEPC_LOG_DETERMINANT];
    take_offset(scratch, leaf, record);
    const int observed = sort_observed_first(scratch, leaf->fan);
    if (observed < leaf->fan) {
        marginalise(scratch, factor, leaf->fan, observed);
        factor = scratch->triangle;
        log_determinant = edgepc_log_determinant(factor, observed, mass);
    }
    float distance =
        edgepc_smaller(edgepc_distance(factor, observed, mass, scratch->offset), LARGEST_DISTANCE);
    const float dof = leaf->prior->dof;
    if (dof > 0.0f) {
        distance = (dof + (float)observed) * logf(1.0f + distance / dof);
    }
    return leaf->prior->normalisers[observed] - 0.5f * (log_determinant + distance);
}

/* Gives the missing features their conditional mean, and adds a share of their conditional covariance to A.
 * So a dead sensor does not erase what was known about it. */
static void fill_missing(edgepc_scratch *scratch, float *matrix, int size, int observed, float least,
                         float share)
{
    const int32_t *const order = scratch->order;
    float *const residuals = scratch->second;
    select_entries(scratch, matrix, size);
    edgepc_factor(scratch->triangle, size, observed, least);
    for (int row = 0; row < observed; row++) {
        const float *const line = scratch->triangle + edgepc_triangle_floats(row);
        residuals[row] = scratch->offset[order[row]] - edgepc_dot(line, residuals, row);
    }
    for (int row = observed; row < size; row++) {
        const float *const line = scratch->triangle + edgepc_triangle_floats(row);
        scratch->offset[order[row]] = edgepc_dot(line, residuals, observed);
        for (int column = observed; column <= row; column++) {
            matrix[edgepc_entry(order[row], order[column])] += share * line[column];
        }
    }
}

/* Adds rows whose mean lies at the scratch space's offset to the count and the mean.
 * Returns the multiple of offset offset' by which that raises the scatter. */
static float move_mean(const edgepc_scratch *scratch, const edgepc_block *leaf, float *record, float rows)
{
    const float before = record[EDGEPC_UNIT_COUNT];
    const float added_share = rows / (before + rows + EDGEPC_TINY);
    record[EDGEPC_UNIT_COUNT] = before + rows;
    edgepc_add_scaled(record + EDGEPC_MULTIVARIATE_HEAD, scratch->offset, added_share, leaf->fan);
    return before * added_share;
}

void edgepc_multivariate_learn(edgepc_scratch *scratch, const edgepc_block *leaf, float *record, float flow)
{
    const int size = leaf->fan;
    const float old_ridge = ridge_of(leaf, record);
    float *const triangle = record + factor_start(leaf);
    take_offset(scratch, leaf, record);
    const int observed = sort_observed_first(scratch, size);
    if (observed == 0) {
        return;
    }
    if (observed < size) {
        multiply_out(scratch, leaf, record, triangle);
        fill_missing(scratch, triangle, size, observed, old_ridge, flow / mass_of(leaf, record));
    }
    const float weight = move_mean(scratch, leaf, record, flow);
    const float added_ridge = ridge_of(leaf, record) - old_ridge;
    if (observed == size && added_ridge == 0.0f) {
        edgepc_rank_one(triangle, size, 0, weight, scratch->offset, scratch->first);
        measure(leaf, record);
        return;
    }
    if (observed == size) {
        multiply_out(scratch, leaf, record, triangle);
    }
    edgepc_add_outer(triangle, size, scratch->offset, weight);
    edgepc_add_to_diagonal(triangle, size, added_ridge);
    refactor(scratch, leaf, record);
}

/* Adds a multiple of the part of A that is not scatter. */
static void add_prior(const edgepc_unit *unit, float weight, float *matrix)
{
    const int size = unit->leaf->fan;
    edgepc_add_scaled(matrix, unit->spread, weight * unit->leaf->prior->strength,
                      edgepc_triangle_floats(size));
    edgepc_add_to_diagonal(matrix, size, weight * ridge_of(unit->leaf, unit->record));
}

/* Leaves a unit's scatter in the scratch space's triangle. */
static void take_scatter(edgepc_scratch *scratch, const edgepc_unit *unit)
{
    multiply_out(scratch, unit->leaf, unit->record, scratch->triangle);
    add_prior(unit, -1.0f, scratch->triangle);
}

void edgepc_add_scatter(edgepc_scratch *scratch, const edgepc_unit *unit, float weight, float *total)
{
    take_scatter(scratch, unit);
    edgepc_add_scaled(total, scratch->triangle, weight, edgepc_triangle_floats(unit->leaf->fan));
}

void edgepc_multivariate_mix(edgepc_scratch *scratch, float *record, const float *spread, float kept,
                             const edgepc_unit *source, float share)
{
    const edgepc_block *const leaf = source->leaf;
    const edgepc_unit own = {leaf, record, spread};
    float *const matrix = record + factor_start(leaf);
    take_scatter(scratch, &own);
    for (int entry = 0; entry < edgepc_triangle_floats(leaf->fan); entry++) {
        matrix[entry] = kept * scratch->triangle[entry];
    }
    if (share > 0.0f) {
        edgepc_add_scatter(scratch, source, share, matrix);
    }
    for (int position = 0; position < leaf->fan; position++) {
        const int place = EDGEPC_MULTIVARIATE_HEAD + position;
        scratch->offset[position] = source->record[place] - record[place];
    }
    record[EDGEPC_UNIT_COUNT] *= kept;
    const float weight = move_mean(scratch, leaf, record, share * source->record[EDGEPC_UNIT_COUNT]);
    edgepc_add_outer(matrix, leaf->fan, scratch->offset, weight);
    add_prior(&own, 1.0f, matrix);
    refactor(scratch, leaf, record);
}

void edgepc_change_spread(edgepc_scratch *scratch, const edgepc_block *leaf, float *record,
                          const float *before, const float *after)
{
    float *const triangle = record + factor_start(leaf);
    multiply_out(scratch, leaf, record, triangle);
    for (int entry = 0; entry < edgepc_triangle_floats(leaf->fan); entry++) {
        triangle[entry] += leaf->prior->strength * (after[entry] - before[entry]);
    }
    refactor(scratch, leaf, record);
}
