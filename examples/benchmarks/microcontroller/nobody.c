/* Does nothing, so that the size of the rest can be subtracted. */
#include "contest.h"

void contestant_init(void) {}

int contestant_predict(const float *x)
{
    return x[0] > 0.0f;
}

void contestant_learn(const float *x, int label)
{
    (void)x;
    (void)label;
}
