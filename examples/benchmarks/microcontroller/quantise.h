/* emlearn works on 16-bit integers. scaling.h is written by the benchmark. */
#include <stdint.h>

#include "scaling.h"

static int16_t quantised[FEATURES];

static const int16_t *quantise(const float *x)
{
    for (int feature = 0; feature < FEATURES; feature++) {
        const float value = (x[feature] - centres[feature]) * factors[feature];
        quantised[feature] = (int16_t)(value > LIMIT ? LIMIT : value < -LIMIT ? -LIMIT : value);
    }
    return quantised;
}
