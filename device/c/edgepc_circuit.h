/* The model as constant data, which edgepc_data.c holds.
 *
 * A model mixes branches. A branch is a list of pieces: one for each class, unless classes share their units.
 * A piece is a list of blocks, children first, and a block is a vector of units.
 *
 * Each unit has a record of floats. A record is at once the unit's parameters and its statistics,
 * so a unit that learns needs nothing else in RAM:
 *
 *   Gaussian      the log-normaliser, then each feature's count, mean and variance
 *   multivariate  the count, the log-determinant, the mean, and a factor: see edgepc_multivariate.c
 *   binomial      each feature's tallies of successes and of failures
 *   categorical   a tally for each value of each feature
 *   sum           a tally for each child
 *   einsum        a tally for each pair of a left and a right unit
 *   product       nothing
 *
 * A tally is a count plus its pseudo-count.
 */
#ifndef EDGEPC_CIRCUIT_H
#define EDGEPC_CIRCUIT_H

#include <string.h>

#include "edgepc_constants.h"
#include "edgepc_model.h"

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "NAN marks a missing value, so add -fno-finite-math-only after -ffast-math or -Ofast"
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { EDGEPC_REAL, EDGEPC_COUNT, EDGEPC_CATEGORY };

enum {
    EDGEPC_GAUSSIAN,
    EDGEPC_MULTIVARIATE,
    EDGEPC_BINOMIAL,
    EDGEPC_CATEGORICAL,
    EDGEPC_PRODUCT,
    EDGEPC_EINSUM,
    EDGEPC_SUM
};

enum { EDGEPC_LEFT, EDGEPC_RIGHT }; /* the children of an einsum */

/* Places in the records of leaves. */
enum { EDGEPC_SUCCESS, EDGEPC_FAILURE, EDGEPC_OUTCOMES };
enum { EDGEPC_NORMALISER, EDGEPC_GAUSSIAN_HEAD };
enum { EDGEPC_FEATURE_COUNT, EDGEPC_FEATURE_MEAN, EDGEPC_FEATURE_VARIANCE, EDGEPC_FEATURE_FLOATS };
enum { EDGEPC_UNIT_COUNT, EDGEPC_LOG_DETERMINANT, EDGEPC_MULTIVARIATE_HEAD };

/* An exact value, such as 65535, by which a sensor says something other than a measurement. */
typedef struct {
    float value;
    float stand_in; /* what it is read as; NAN for an error code */
} edgepc_code;

typedef struct {
    const char *name;
    const char *const *categories; /* NULL unless it is a category */
    const edgepc_code *codes;
    int32_t code_count;
    int16_t family;
    int16_t size; /* how many values a discrete feature has */
} edgepc_feature;

/* How a real feature becomes the value that leaves see. */
typedef struct {
    float centre;
    float centre_rest; /* what rounding took from the centre, which matters for 101325 +- 0.5 */
    float inverse_scale;
    float log_scale;
    float limit; /* a larger value is a glitch, which is learned as missing */
    int32_t warp;
} edgepc_input;

typedef struct {
    const char *name;
    float prior;      /* 0 for a class that the chip may start */
    float fresh_rows; /* what it is worth in the local branch of a new chip */
    int16_t in_factory;
    int16_t overruled;
} edgepc_class;

/* What a block believes without data. Only real leaves use more than the strength. */
typedef struct {
    float strength; /* how many rows the spread is worth, or the pseudo-count in each tally */
    float floor;    /* added to every variance */
    float dof;      /* of a Student-t, or 0 for a Gaussian */
    const float *spread;
    const float *normalisers; /* multivariate: for each number of observed features */
    int32_t pool;             /* its place in edgepc_pools, or EDGEPC_UNUSED */
} edgepc_prior;

/* A spread that the multivariate leaves of the local branch share, and that learning changes. */
typedef struct {
    const edgepc_prior *prior;
    int32_t size;  /* features */
    int32_t start; /* in the state's spreads */
} edgepc_pool;

typedef struct {
    const uint16_t *links; /* a leaf's features, or an inner block's children in the piece */
    const edgepc_prior *prior;
    int32_t first_record; /* in the piece's records */
    int32_t record_floats;
    uint16_t first_unit; /* in the piece's units */
    uint16_t kind;
    uint16_t width;
    uint16_t fan; /* how many links it has */
} edgepc_block;

typedef struct {
    const edgepc_block *blocks; /* the last one is the root */
    const uint16_t *labels;     /* the class of each unit of the root */
    int32_t block_count;
    int32_t first_record; /* in the branch's records */
    int32_t record_floats;
    float rows;        /* what its statistics are worth */
    float given_share; /* the share of those that the local branch begins with */
} edgepc_piece;

typedef struct {
    const edgepc_piece *pieces;
    const edgepc_input *inputs;
    const float *records;
    int32_t piece_count;
    float weight;
} edgepc_branch;

extern const edgepc_feature edgepc_features[EDGEPC_FEATURES];
extern const edgepc_class edgepc_classes[EDGEPC_CLASSES];
extern const float edgepc_log_factorials[];
extern const edgepc_pool edgepc_pools[EDGEPC_ROOM(EDGEPC_POOLS)];
extern const edgepc_branch edgepc_frozen[EDGEPC_FROZEN_BRANCHES]; /* the factory branch is the first */
/* What the local branch is a copy of. Usually that is the factory branch, whose arrays it then shares. */
extern const edgepc_branch edgepc_origin[1];
extern const uint32_t edgepc_exported_state[]; /* an edgepc_saved, if EDGEPC_HAS_STATE */

static inline const edgepc_block *edgepc_root(const edgepc_piece *piece)
{
    return &piece->blocks[piece->block_count - 1];
}

static inline const edgepc_block *edgepc_child(const edgepc_piece *piece, const edgepc_block *parent,
                                               int child)
{
    return &piece->blocks[parent->links[child]];
}

static inline int edgepc_record_start(const edgepc_block *block, int unit)
{
    return (int)block->first_record + unit * (int)block->record_floats;
}

/* fmaxf and fminf are calls on most chips. These two return b if a is NAN. */
static inline float edgepc_larger(float a, float b)
{
    return a > b ? a : b;
}

static inline float edgepc_smaller(float a, float b)
{
    return a < b ? a : b;
}

#ifdef __cplusplus
}
#endif

#endif
