#include "contest.h"
#include "edgepc_model.h"

static edgepc_state state;
static float proba[EDGEPC_CLASSES];

void contestant_init(void)
{
    edgepc_init(&state);
}

int contestant_predict(const float *x)
{
    return edgepc_predict(&state, x, proba);
}

void contestant_learn(const float *x, int label)
{
    edgepc_update(&state, x, label);
}
