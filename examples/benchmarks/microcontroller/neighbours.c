/* emlearn's nearest neighbours. Once its RAM is full, a new row replaces one at random:
 * replacing the oldest would lose whole classes in one long stretch. items.h is written by the benchmark. */
#include <eml_neighbors.h>

#include "contest.h"
#include "items.h"
#include "quantise.h"

static int16_t data[ROOM * FEATURES];
static int16_t labels[ROOM];
static EmlNeighborsDistanceItem distances[ROOM];
static EmlNeighborsModel model = {FEATURES, 0, ROOM, data, labels, NEIGHBOURS};

void contestant_init(void)
{
    for (int item = 0; item < ITEMS; item++) {
        eml_neighbors_add_item(&model, first_data + item * FEATURES, FEATURES, first_labels[item]);
    }
}

int contestant_predict(const float *x)
{
    int16_t label = -1;
    eml_neighbors_predict(&model, quantise(x), FEATURES, distances, ROOM, &label);
    return label;
}

void contestant_learn(const float *x, int label)
{
    static uint32_t seed = 1;
    if (model.n_items < ROOM) {
        eml_neighbors_add_item(&model, quantise(x), FEATURES, (int16_t)label);
        return;
    }
    seed = seed * 1664525u + 1013904223u;
    const uint32_t item = (seed >> 16) % ROOM;
    memcpy(data + item * FEATURES, quantise(x), sizeof quantised);
    labels[item] = (int16_t)label;
}
