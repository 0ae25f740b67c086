/* Many rows at a call, for host.py. The slots are RAM. */
#include <string.h>

#include "edgepc_model.h"

static edgepc_state state;
unsigned char host_slots[2][EDGEPC_SLOT_BYTES];
const int host_slot_bytes = EDGEPC_SLOT_BYTES;

static int read_slot(void *context, int slot, size_t offset, void *data, size_t size)
{
    (void)context;
    memcpy(data, host_slots[slot] + offset, size);
    return 0;
}

static int write_slot(void *context, int slot, size_t offset, const void *data, size_t size)
{
    (void)context;
    memcpy(host_slots[slot] + offset, data, size);
    return 0;
}

static int erase_slot(void *context, int slot)
{
    (void)context;
    memset(host_slots[slot], 0xFF, EDGEPC_SLOT_BYTES);
    return 0;
}

void host_init(void)
{
    memset(host_slots, 0xFF, sizeof host_slots);
    edgepc_init(&state);
}

void host_predict(const float *x, float *proba, int rows)
{
    for (int row = 0; row < rows; row++) {
        edgepc_predict(&state, x + row * EDGEPC_FEATURES, proba + row * EDGEPC_CLASSES);
    }
}

int host_learn(const float *x, const int32_t *labels, int rows)
{
    int error = EDGEPC_OK;
    for (int row = 0; row < rows && error == EDGEPC_OK; row++) {
        error = edgepc_update(&state, x + row * EDGEPC_FEATURES, labels[row]);
    }
    return error;
}

int host_save(void)
{
    const edgepc_flash flash = {read_slot, write_slot, erase_slot, NULL};
    return edgepc_save(&state, &flash);
}
