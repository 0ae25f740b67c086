/* Symmetric matrices, and their factors, as lower triangles that are stored row by row.
 *
 * The factor of a matrix A is the L and D of A = L D L'. The diagonal of L is all ones, so D takes its place.
 * Unlike an inverse, a factor stays positive definite in float32 however many rows are added to it.
 */
#ifndef EDGEPC_TRIANGLE_H
#define EDGEPC_TRIANGLE_H

#include "edgepc_circuit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The floats in a triangle of this many rows, which is also where the next row starts. */
static inline int edgepc_triangle_floats(int rows)
{
    return (int)((unsigned)(rows * (rows + 1)) / 2u);
}

static inline int edgepc_diagonal(int row)
{
    return edgepc_triangle_floats(row) + row;
}

/* Where an entry of a symmetric matrix lies, on whichever side of the diagonal it is asked for. */
static inline int edgepc_entry(int row, int column)
{
    return row > column ? edgepc_triangle_floats(row) + column : edgepc_triangle_floats(column) + row;
}

float edgepc_dot(const float *a, const float *b, int count);

/* Returns offset' (A / mass)^-1 offset, and overwrites the offset with L^-1 offset. */
float edgepc_distance(const float *factor, int size, float mass, float *offset);

/* Returns log det (A / mass). */
float edgepc_log_determinant(const float *factor, int size, float mass);

/* Adds weight * vector vector' to A. The vector counts as 0 before `from`, and is overwritten. */
void edgepc_rank_one(float *factor, int size, int from, float weight, float *vector, float *work);

/* Multiplies a factor out. The matrix may be the factor's own array. */
void edgepc_expand(const float *factor, int size, float *matrix, float *work);

/* Factors, in place, a matrix whose eigenvalues are at least `least`.
 * With fewer pivots than rows, the corner beyond the pivots becomes their Schur complement. */
void edgepc_factor(float *matrix, int size, int pivots, float least);

void edgepc_add_scaled(float *total, const float *values, float weight, int count);
void edgepc_add_outer(float *matrix, int size, const float *vector, float weight);
void edgepc_add_to_diagonal(float *matrix, int size, float amount);

#ifdef __cplusplus
}
#endif

#endif
