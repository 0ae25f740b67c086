/* What training measured of healthy rows, by which the alarm judges. edgepc_data.c holds it. */
#ifndef EDGEPC_WATCH_H
#define EDGEPC_WATCH_H

#include "edgepc_circuit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A feature that has a gauge of its own. */
typedef struct {
    int32_t feature;
    int32_t wanders; /* as a temperature does, so that its value alone says nothing */
    float lowest;    /* the range that its baseline covered */
    float highest;
    float tolerance; /* how far its average may stray from the baseline */
} edgepc_band;

/* For how many rows a signal may hold one value. In a table, each feature is a signal. */
typedef struct {
    const uint16_t *features; /* that need it: its level, then its spread if it has one, then the rest */
    int32_t feature_count;
    int32_t has_spread;
    float flat_below;      /* the spread of a window without change */
    float resolution;      /* levels this close are the same */
    int32_t doubted_after; /* Beyond this it is treated as missing, */
    int32_t stuck_after;   /* and beyond this it is also named. */
    float odd_above;       /* It is also doubted once it adds more than this to -log p(x). May be infinite. */
} edgepc_hold;

extern const edgepc_band edgepc_bands[];
extern const edgepc_hold edgepc_holds[];
extern const float edgepc_usual_costs[];      /* for each feature: what it usually adds to -log p(x) */
extern const float edgepc_median_surprise[];  /* for each number of features seen */
extern const float edgepc_unusual_surprise[]; /* likewise */
extern const float edgepc_novel_surprise[];   /* likewise */
extern const float edgepc_class_baselines[];  /* for each class: its usual surprise beyond the median */

/* edgepc_stuck.c */

/* Counts the next row's held values, and hides the signals in doubt. Returns whether any are. */
int edgepc_screen(edgepc_state *state, float *x);
int edgepc_is_stuck(const edgepc_state *state, int feature);
/* Whether over half of all signals are stuck. Then the machine or its feed has stopped. */
int edgepc_most_are_stuck(const edgepc_state *state);

/* edgepc_gauges.c */

enum { EDGEPC_CALM, EDGEPC_UNEASY, EDGEPC_ALARM };

void edgepc_watch_features(edgepc_state *state, const float *x);
void edgepc_watch_surprise(edgepc_state *state, float surprise, int guess);
/* That of the highest gauge. */
int edgepc_unease(const edgepc_state *state);
void edgepc_lower_gauges(edgepc_state *state);

#ifdef __cplusplus
}
#endif

#endif
