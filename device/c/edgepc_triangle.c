#include "edgepc_triangle.h"

/* A pivot below this share of its diagonal entry is rounding error, and dividing by it would amplify that. */
#define LEAST_PIVOT_SHARE 1e-6f
/* A running product moves into its logarithm before it can leave the range of a float. */
#define LARGEST_PRODUCT 1e12f

float edgepc_dot(const float *a, const float *b, int count)
{
    float total = 0.0f;
    for (int index = 0; index < count; index++) {
        total += a[index] * b[index];
    }
    return total;
}

/* Overwrites a vector with L^-1 vector. Most of a prediction is spent here.
 * Two rows go together, so that each entry of the vector is loaded half as often. */
static void solve(const float *factor, int size, float *vector)
{
    int row = size % 2; /* The very first row changes nothing, so it can be the odd one out. */
    const float *upper = factor + row;
    for (; row < size; row += 2) {
        const float *lower = upper + row + 1;
        float first = vector[row];
        float second = vector[row + 1];
        for (const float *known = vector; known != vector + row; known++) {
            first -= *upper++ * *known;
            second -= *lower++ * *known;
        }
        vector[row] = first;
        vector[row + 1] = second - *lower * first;
        upper = lower + 2;
    }
}

/* Writes L vector, likewise two rows at a time. */
static void multiply(const float *factor, int size, const float *vector, float *out)
{
    int row = size % 2;
    const float *upper = factor + row;
    if (row == 1) {
        out[0] = vector[0];
    }
    for (; row < size; row += 2) {
        const float *lower = upper + row + 1;
        float first = vector[row];
        float second = vector[row + 1];
        for (const float *known = vector; known != vector + row; known++) {
            first += *upper++ * *known;
            second += *lower++ * *known;
        }
        out[row] = first;
        out[row + 1] = second + *lower * vector[row];
        upper = lower + 2;
    }
}

float edgepc_distance(const float *factor, int size, float mass, float *offset)
{
    int pivot = 0;
    float distance = 0.0f;
    solve(factor, size, offset);
    for (int row = 0; row < size; row++) {
        distance += offset[row] * offset[row] * (mass / factor[pivot]);
        pivot += row + 2;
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
        float diagonal = line[row];
        for (int column = 0, pivot = 0; column < row; column++, pivot += column + 1) {
            scaled[column] = line[column] * factor[pivot];
            diagonal += scaled[column] * line[column];
        }
        multiply(factor, row, scaled, matrix + edgepc_triangle_floats(row));
        matrix[edgepc_diagonal(row)] = diagonal;
    }
}

void edgepc_factor(float *matrix, int size, int pivots, float least)
{
    for (int row = 0; row < size; row++) {
        float *const line = matrix + edgepc_triangle_floats(row);
        const int eliminated = row < pivots ? row : pivots;
        solve(matrix, eliminated, line); /* The line now starts with a row of L D. */
        for (int column = eliminated; column < row; column++) {
            line[column] -= edgepc_dot(line, matrix + edgepc_triangle_floats(column), eliminated);
        }
        float diagonal = line[row];
        for (int column = 0, pivot = 0; column < eliminated; column++, pivot += column + 1) {
            const float scaled = line[column];
            line[column] = scaled / matrix[pivot];
            diagonal -= scaled * line[column];
        }
        line[row] = edgepc_larger(diagonal, edgepc_larger(LEAST_PIVOT_SHARE * line[row], least));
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
