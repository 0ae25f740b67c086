/* Keeping samples in frames, and setting error codes aside. */
#include "edgepc_signals.h"

#if EDGEPC_SIGNALS > 0

static int is_code(const edgepc_signal *signal, float value)
{
    for (int index = 0; index < signal->code_count; index++) {
        if (value == signal->codes[index]) {
            return 1;
        }
    }
    return 0;
}

/* An absurd value that comes alone, or repeats itself, is no reading. One that varies is real. */
static int is_reading(const edgepc_signal *signal, edgepc_track *track, float value)
{
    const float absurd_before = track->absurd;
    track->absurd = 0.0f;
    if (isinf(value)) {
        return signal->is_infinite != 0;
    }
    if (is_code(signal, value)) {
        return 0;
    }
    if (fabsf(value) <= signal->absurd) {
        return 1;
    }
    track->absurd = value;
    return absurd_before != 0.0f && value != absurd_before;
}

/* Whether these samples complete the sensor's latest frame, as when each axis comes in a call of its own. */
static int fit_latest_frame(edgepc_frames *frames, int index, uint32_t time, const float *samples)
{
    const edgepc_sensor *const sensor = &edgepc_sensors[index];
    const int latest = (int)frames->count[index] - 1;
    if (!frames->is_open[index]) {
        return 0;
    }
    const int32_t apart = edgepc_since(time, frames->times[sensor->first_time + latest]);
    if (apart > sensor->same_frame || apart < -sensor->same_frame) {
        return 0;
    }
    const float *const frame = edgepc_frame(frames, sensor, latest);
    for (int place = 0; place < EDGEPC_SIGNALS; place++) {
        const edgepc_signal *const signal = &edgepc_signals[place];
        if (signal->sensor == index && !isnan(samples[place]) && !isnan(frame[signal->column])) {
            return 0;
        }
    }
    return 1;
}

/* The frame for these samples of a sensor, or NULL if it has no room left. */
static float *frame_for(edgepc_frames *frames, int index, uint32_t time, const float *samples)
{
    const edgepc_sensor *const sensor = &edgepc_sensors[index];
    if (fit_latest_frame(frames, index, time, samples)) {
        return edgepc_frame(frames, sensor, (int)frames->count[index] - 1);
    }
    if (frames->count[index] == sensor->room) {
        return NULL;
    }
    float *const frame = edgepc_frame(frames, sensor, (int)frames->count[index]);
    for (int column = 0; column < sensor->width; column++) {
        frame[column] = NAN;
    }
    frames->times[sensor->first_time + frames->count[index]] = time;
    frames->count[index]++;
    frames->is_open[index] = 1;
    return frame;
}

static void add_to_sensor(edgepc_frames *frames, int index, uint32_t time, const float *samples)
{
    float *frame = NULL;
    for (int place = 0; place < EDGEPC_SIGNALS; place++) {
        const edgepc_signal *const signal = &edgepc_signals[place];
        edgepc_track *const track = &frames->tracks[place];
        if (signal->sensor != index || isnan(samples[place])) {
            continue;
        }
        track->has_stamp = 1;
        track->stamp = time;
        if (!is_reading(signal, track, samples[place])) {
            continue;
        }
        frame = frame != NULL ? frame : frame_for(frames, index, time, samples);
        if (frame != NULL) {
            frame[signal->column] = samples[place];
            track->has_held = 1;
            track->held_time = time;
            track->held = samples[place];
        }
    }
}

void edgepc_add_samples(edgepc_frames *frames, uint32_t time, const float *samples)
{
    for (int index = 0; index < EDGEPC_SENSORS; index++) {
        add_to_sensor(frames, index, time, samples);
    }
}

void edgepc_drop_frames(edgepc_frames *frames, int index, int count)
{
    const edgepc_sensor *const sensor = &edgepc_sensors[index];
    const size_t kept = (size_t)(frames->count[index] - count);
    uint32_t *const times = frames->times + sensor->first_time;
    memmove(times, times + count, kept * sizeof *times);
    const size_t frame_bytes = (size_t)sensor->width * sizeof(float);
    memmove(edgepc_frame(frames, sensor, 0), edgepc_frame(frames, sensor, count), kept * frame_bytes);
    frames->count[index] -= count;
    frames->is_open[index] = 0;
}

#endif
