#include "board.h"

#include <stdio.h>
#include <stdlib.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define FULL_ACCESS_TO_FPU (0xFu << 20)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define SYSTICK_ON_CORE_CLOCK 5u
#define SYSTICK_MASK 0xFFFFFFu

#define INSTRUCTIONS_PER_TICK 40u /* The clock runs at 25 MHz, and an instruction takes 1 ns. */
#define STACK_MARK 0xC0DEC0DEu
#define MARKED_WORDS 512

extern uint32_t stack_top;         /* from the linker script */
extern void _mainCRTStartup(void); /* newlib's: it clears the static variables, and calls main */

static void on_reset(void)
{
    COPROCESSOR_ACCESS |= FULL_ACCESS_TO_FPU;
    __asm__ volatile("dsb\n isb");
    SYSTICK_RELOAD = SYSTICK_MASK;
    SYSTICK_CONTROL = SYSTICK_ON_CORE_CLOCK;
    _mainCRTStartup();
}

static void on_fault(void)
{
    puts("the processor has faulted");
    _Exit(EXIT_FAILURE);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void);
    void (*non_maskable_interrupt)(void);
    void (*hard_fault)(void);
} vectors = {&stack_top, on_reset, on_fault, on_fault};

static uint32_t first_tick;
static volatile uint32_t *marked_top;

void board_start_counting(void)
{
    first_tick = SYSTICK_VALUE;
}

uint32_t board_instructions(void)
{
    return ((first_tick - SYSTICK_VALUE) & SYSTICK_MASK) * INSTRUCTIONS_PER_TICK; /* It counts down. */
}

void board_mark_stack(void)
{
    __asm__ volatile("mov %0, sp" : "=r"(marked_top));
    for (int word = 1; word <= MARKED_WORDS; word++) {
        marked_top[-word] = STACK_MARK;
    }
}

uint32_t board_stack_used(void)
{
    int words = MARKED_WORDS;
    while (words > 0 && marked_top[-words] == STACK_MARK) {
        words--;
    }
    return (uint32_t)words * sizeof(uint32_t);
}

void board_count(board_tally *tally, uint32_t instructions)
{
    tally->calls++;
    tally->total += instructions;
    tally->most = instructions > tally->most ? instructions : tally->most;
}

void board_print(const char *name, const board_tally *tally)
{
    if (tally->calls > 0) {
        const unsigned long mean = (unsigned long)(tally->total / tally->calls);
        printf("instructions to %s: %lu on average, %lu at most\n", name, mean, (unsigned long)tally->most);
    }
}
