/* emlearn's random forest, which does not learn. trees.h is written by emlearn. */
#include "contest.h"
#include "quantise.h"
#include "trees.h"

void contestant_init(void) {}

int contestant_predict(const float *x)
{
    return (int)trees_predict(quantise(x), FEATURES);
}

void contestant_learn(const float *x, int label)
{
    (void)x;
    (void)label;
}
