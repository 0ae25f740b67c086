#include "log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_COLUMNS = 1024, LONGEST_LINE = 32768, ABSENT = -1 };

#if EDGEPC_SIGNALS > 0
#define value_name edgepc_signal_name
#else
#define value_name edgepc_feature_name
#endif

static FILE *file;
static char text[LONGEST_LINE];
static const char *cells[MOST_COLUMNS];
static int cell_count;
static int value_columns[LOG_VALUES];
static int time_column;
static int label_column;

static void fail(const char *problem, const char *name)
{
    printf("%s \"%s\"\n", problem, name);
    exit(EXIT_FAILURE);
}

static int read_cells(void)
{
    if (fgets(text, sizeof text, file) == NULL) {
        return 0;
    }
    text[strcspn(text, "\r\n")] = '\0';
    cell_count = 0;
    for (char *cell = text; cell != NULL && cell_count < MOST_COLUMNS;) {
        cells[cell_count++] = cell;
        cell = strchr(cell, ',');
        if (cell != NULL) {
            *cell++ = '\0';
        }
    }
    return 1;
}

static int find_column(const char *name, int is_needed)
{
    for (int column = 0; column < cell_count; column++) {
        if (strcmp(cells[column], name) == 0) {
            return column;
        }
    }
    if (is_needed) {
        fail("the log has no column", name);
    }
    return ABSENT;
}

static const char *cell_at(int column)
{
    return column != ABSENT && column < cell_count ? cells[column] : "";
}

void log_open(const char *path, const char *label_name)
{
    file = fopen(path, "r");
    if (file == NULL || !read_cells()) {
        fail("cannot read", path);
    }
    for (int index = 0; index < LOG_VALUES; index++) {
        value_columns[index] = find_column(value_name(index), 1);
    }
    time_column = find_column("time", EDGEPC_SIGNALS > 0);
    label_column = find_column(label_name, 1);
}

static float value_of(int index, const char *cell)
{
    const float category = EDGEPC_SIGNALS > 0 ? NAN : edgepc_category(index, cell);
    char *end;
    const float number = strtof(cell, &end);
    return isnan(category) && end != cell ? number : category;
}

int log_read(log_line *line)
{
    if (!read_cells()) {
        return 0;
    }
    for (int index = 0; index < LOG_VALUES; index++) {
        line->values[index] = value_of(index, cell_at(value_columns[index]));
    }
    line->microseconds = (uint32_t)llround(strtod(cell_at(time_column), NULL) * 1000000);
    line->label = cell_at(label_column);
    return 1;
}
