/* QEMU's mps2-an386, a Cortex-M4F. On a real board, this is the part to replace. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

/* Counts the instructions between the two calls, to within 40. That needs QEMU's `-icount shift=0`. */
void board_start_counting(void);
uint32_t board_instructions(void);

/* Finds how far the stack has grown below the caller between the two calls, in bytes. */
void board_mark_stack(void);
uint32_t board_stack_used(void);

/* What some calls have cost. */
typedef struct {
    uint32_t calls;
    uint32_t most;
    uint64_t total;
} board_tally;

void board_count(board_tally *tally, uint32_t instructions);
void board_print(const char *name, const board_tally *tally);

#endif
