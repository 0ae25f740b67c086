/* A CSV file on the host, in place of sensors and of an owner's button. Cells hold no commas or quotes. */
#ifndef LOG_H
#define LOG_H

#include "edgepc_model.h"

#if EDGEPC_SIGNALS > 0
#define LOG_VALUES EDGEPC_SIGNALS
#else
#define LOG_VALUES EDGEPC_FEATURES
#endif

typedef struct {
    uint32_t microseconds;    /* from the column `time`, which is in seconds */
    float values[LOG_VALUES]; /* the model's signals, or its features if it was trained on a table */
    const char *label;        /* "" if the line has none */
} log_line;

/* Exits with a message if the file lacks a column. */
void log_open(const char *path, const char *label_column);

/* Returns 0 at the end. */
int log_read(log_line *line);

#endif
