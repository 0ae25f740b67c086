/* Predicts and learns the rows of a file, on the host or under QEMU.
 *
 * The file holds the number of features, and then for each row whether to learn it, its label and its values.
 * Each row gets a line: the prediction, the instructions to predict, those to learn too, and the stack.
 */
#include <stdio.h>

#include "board.h"
#include "contest.h"

#ifndef __arm__
#define board_start_counting()
#define board_instructions() 0
#define board_mark_stack()
#define board_stack_used() 0
#endif

enum { MOST_FEATURES = 256 };

static struct {
    int32_t is_learned;
    int32_t label;
    float x[MOST_FEATURES];
} row;

int main(int count, char **arguments)
{
    FILE *const file = count == 2 ? fopen(arguments[1], "rb") : NULL;
    uint32_t features;
    if (file == NULL || fread(&features, sizeof features, 1, file) != 1 || features > MOST_FEATURES) {
        return 1;
    }
    contestant_init();
    while (fread(&row, (2 + features) * sizeof(float), 1, file) == 1) {
        board_mark_stack();
        board_start_counting();
        const int best = contestant_predict(row.x);
        const unsigned long to_predict = board_instructions();
        if (row.is_learned) {
            contestant_learn(row.x, (int)row.label);
        }
        const unsigned long in_all = board_instructions();
        const unsigned long stack = board_stack_used();
        printf("%d %lu %lu %lu\n", best, to_predict, in_all, stack);
    }
    return 0;
}
