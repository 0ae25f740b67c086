/* Raw signals, for a model that was trained from logs. edgepc_data.c describes them.
 *
 * Signals of one sensor come together, so they are kept in frames that share one time. That halves the RAM.
 * A frame has NAN for a signal that gave no reading. Times are microseconds, and may wrap around.
 */
#ifndef EDGEPC_SIGNALS_H
#define EDGEPC_SIGNALS_H

#include "edgepc_circuit.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int32_t width;       /* signals in a frame */
    int32_t room;        /* frames */
    int32_t first_time;  /* in the state's times */
    int32_t first_value; /* in the state's values */
    int32_t same_frame;  /* samples that are at most this far apart may share a frame */
} edgepc_sensor;

/* Which features a series of samples has: its level, and perhaps its spread, bands and quantiles. */
typedef struct {
    const float *edges; /* of the bands, in Hz */
    int32_t bands;
    int32_t has_spread;
    int32_t has_quantiles;
    int32_t enough;       /* with fewer samples, the features are missing */
    int32_t jitter;       /* a stamp that steps back by more than this is wrong */
    int32_t longest_step; /* a longer one is a gap */
    float rate;
    float floor; /* added to spreads and amplitudes, so that a constant signal has a logarithm */
} edgepc_summary;

typedef struct {
    const char *name;
    const edgepc_summary *summary;
    const float *codes; /* values that mean "no reading" */
    int32_t code_count;
    int32_t sensor;
    int32_t column;      /* in that sensor's frames */
    int32_t is_infinite; /* whether infinity is a reading, whose share is then its last feature */
    int32_t hold;        /* how long its last reading stands in, when a window has none */
    int32_t leeway;      /* a stamp that steps back by more than this may be a jump of the clock */
    float absurd;        /* a larger value is a glitch, unless such values go on and vary */
} edgepc_signal;

/* Signals of one sensor that are the axes of one quantity. */
typedef struct {
    const uint16_t *axes;
    const edgepc_summary *magnitude;
    int32_t axis_count;
} edgepc_vector;

extern const edgepc_sensor edgepc_sensors[];
extern const edgepc_signal edgepc_signals[];
extern const edgepc_vector edgepc_vectors[];

/* How much later one time is than another. */
static inline int32_t edgepc_since(uint32_t time, uint32_t before)
{
    return (int32_t)(time - before);
}

static inline float *edgepc_frame(edgepc_frames *frames, const edgepc_sensor *sensor, int frame)
{
    return frames->values + sensor->first_value + frame * sensor->width;
}

/* edgepc_frames.c */

/* Keeps those of the samples that are readings. */
void edgepc_add_samples(edgepc_frames *frames, uint32_t time, const float *samples);
void edgepc_drop_frames(edgepc_frames *frames, int sensor, int count);

/* edgepc_features.c */

/* Writes the features of the frames, for a window that ends then. Returns 0 if every signal is missing. */
int edgepc_window_features(edgepc_frames *frames, uint32_t end, float *x);

/* edgepc_spectrum.c */

/* Writes the power in each band, or NAN for one that is out of reach at this period. */
void edgepc_band_powers(const edgepc_summary *summary, const float *centred, int count, float period,
                        float *powers);

#ifdef __cplusplus
}
#endif

#endif
