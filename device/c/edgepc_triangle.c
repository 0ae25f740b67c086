#include "edgepc_triangle.h"

/* A pivot below this share of its diagonal entry is rounding error, and dividing by it would amplify that. */
#define LEAST_PIVOT_SHARE 1e-6f
/* A running product moves into its logarithm before it can leave the range of a float. */
#define LARGEST_PRODUCT 1e12f

/* Most of a prediction is spent here. Four terms to a turn save a third of the instructions. */
static inline float dot(const float *a, const float *b, int count)
{
    const float *const end = a + count;
    float total = 0.0f;
    if (count & 1) {
        total = *a++ * *b++;
    }
    if (count & 2) {
        total += a[0] * b[0] + a[1] * b[1];
        a += 2;
        b += 2;
    }
    for (; a != end; a += 4, b += 4) {
        total += a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
    }
    return total;
}

float edgepc_dot(const float *a, const float *b, int count)
{
    return dot(a, b, count);
}

float edgepc_distance(const float *factor, int size, float mass, float *offset)
{
    const float *line = factor;
    float distance = 0.0f;
    for (int row = 0; row < size; row++) {
        const float residual = offset[row] - dot(line, offset, row);
        offset[row] = residual;
        distance += residual * residual * (mass / line[row]);
        line += row + 1;
    }
    return distance;
}

float edgepc_log_determinant(const float *factor, int size, float mass)
{
    float logarithm = 0.0f;
    float product = 1.0f;
    for (int row = 0; row < size; row++) {
        product *= factor[edgepc_diagonal(row)] / mass;
        if (product > LARGEST_PRODUCT || product < 1.0f / LARGEST_PRODUCT) {
            logarithm += logf(product);
            product = 1.0f;
        }
    }
    return logarithm + logf(product);
}

/* Method C1 of Gill, Golub, Murray and Saunders (1974), taken row by row. */
void edgepc_rank_one(float *factor, int size, int from, float weight, float *vector, float *work)
{
    float *const gains = work;
    for (int row = from; row < size; row++) {
        float *const line = factor + edgepc_triangle_floats(row);
        float residual = vector[row];
        for (int column = from; column < row; column++) {
            residual -= vector[column] * line[column];
            line[column] += gains[column] * residual;
        }
        const float pivot = line[row] + weight * residual * residual;
        vector[row] = residual;
        gains[row] = weight * residual / pivot;
        weight *= line[row] / pivot;
        line[row] = pivot;
    }
}

/* The last row comes first, because each row needs the factor's rows above it. */
void edgepc_expand(const float *factor, int size, float *matrix, float *work)
{
    float *const scaled = work; /* a row of L D */
    for (int row = size - 1; row >= 0; row--) {
        const float *const line = factor + edgepc_triangle_floats(row);
        float *const out = matrix + edgepc_triangle_floats(row);
        for (int column = 0; column < row; column++) {
            scaled[column] = line[column] * factor[edgepc_diagonal(column)];
        }
        out[row] = line[row] + dot(scaled, line, row);
        const float *above = factor;
        for (int column = 0; column < row; column++) {
            out[column] = scaled[column] + dot(scaled, above, column);
            above += column + 1;
        }
    }
}

void edgepc_factor(float *matrix, int size, int pivots, float least, float *work)
{
    float *const scaled = work; /* a row of L D */
    for (int row = 0; row < size; row++) {
        float *const line = matrix + edgepc_triangle_floats(row);
        const int eliminated = row < pivots ? row : pivots;
        const float *above = matrix;
        for (int column = 0; column < eliminated; column++) {
            scaled[column] = line[column] - dot(scaled, above, column);
            line[column] = scaled[column] / above[column];
            above += column + 1;
        }
        for (int column = eliminated; column < row; column++) {
            line[column] -= dot(scaled, above, eliminated);
            above += column + 1;
        }
        const float lowest = edgepc_larger(LEAST_PIVOT_SHARE * line[row], least);
        line[row] = edgepc_larger(line[row] - dot(scaled, line, eliminated), lowest);
    }
}

void edgepc_add_scaled(float *total, const float *values, float weight, int count)
{
    for (int index = 0; index < count; index++) {
        total[index] += weight * values[index];
    }
}

void edgepc_add_outer(float *matrix, int size, const float *vector, float weight)
{
    for (int row = 0; row < size; row++) {
        edgepc_add_scaled(matrix + edgepc_triangle_floats(row), vector, weight * vector[row], row + 1);
    }
}

void edgepc_add_to_diagonal(float *matrix, int size, float amount)
{
    for (int row = 0; row < size; row++) {
        matrix[edgepc_diagonal(row)] += amount;
    }
}
