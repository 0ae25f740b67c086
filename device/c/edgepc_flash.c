/* Keeping the state in two slots of flash.
 *
 * A save never touches the slot with the newest whole state. A slot that a power cut left half erased
 * or half written fails its checksums. So there is always the old state or the new one.
 */
#include "edgepc_internal.h"

enum { SLOTS = 2, NO_SLOT = -1, CHUNK_BYTES = 64 };

#define BODY_BYTES (sizeof(edgepc_saved) - sizeof(edgepc_header))
#define CRC_POLYNOMIAL 0xEDB88320u

/* What a look at one slot found. */
typedef struct {
    int verdict; /* EDGEPC_OK, or why the slot cannot be loaded */
    uint32_t sequence;
} finding;

/* The CRC-32 of zlib. Start with 0, and pass the result on to continue. */
static uint32_t checksum(uint32_t before, const void *data, size_t size)
{
    const unsigned char *const bytes = (const unsigned char *)data;
    uint32_t remainder = ~before;
    for (size_t index = 0; index < size; index++) {
        remainder ^= bytes[index];
        for (int bit = 0; bit < 8; bit++) {
            remainder = (remainder >> 1) ^ (remainder & 1u ? CRC_POLYNOMIAL : 0u);
        }
    }
    return ~remainder;
}

static uint32_t header_checksum(const edgepc_header *header)
{
    return checksum(0, header, offsetof(edgepc_header, header_checksum));
}

static uint32_t body_checksum(const edgepc_saved *saved)
{
    return checksum(0, (const unsigned char *)saved + sizeof saved->header, BODY_BYTES);
}

static int judge_header(const edgepc_header *header)
{
    if (header->magic != EDGEPC_MAGIC) {
        return EDGEPC_NOTHING_SAVED;
    }
    if (header->header_checksum != header_checksum(header)) {
        return EDGEPC_DAMAGED;
    }
    const int same_bundle =
        header->model[0] == EDGEPC_FINGERPRINT_LOW && header->model[1] == EDGEPC_FINGERPRINT_HIGH;
    const int same_layout = header->version == EDGEPC_FORMAT_VERSION && header->size == sizeof(edgepc_saved);
    return same_bundle && same_layout ? EDGEPC_OK : EDGEPC_OTHER_MODEL;
}

/* Reads in chunks, because there is no room for a second state. */
static int judge_body(const edgepc_flash *flash, int slot, uint32_t expected)
{
    uint32_t chunk[CHUNK_BYTES / sizeof(uint32_t)]; /* Some drivers need an aligned buffer. */
    uint32_t found = 0;
    for (size_t done = 0; done < BODY_BYTES; done += sizeof chunk) {
        const size_t size = BODY_BYTES - done < sizeof chunk ? BODY_BYTES - done : sizeof chunk;
        if (flash->read(flash->context, slot, sizeof(edgepc_header) + done, chunk, size) != 0) {
            return EDGEPC_FLASH_FAILED;
        }
        found = checksum(found, chunk, size);
    }
    return found == expected ? EDGEPC_OK : EDGEPC_DAMAGED;
}

static finding examine(const edgepc_flash *flash, int slot)
{
    edgepc_header header;
    finding found = {EDGEPC_FLASH_FAILED, 0};
    if (flash->read(flash->context, slot, 0, &header, sizeof header) == 0) {
        found.verdict = judge_header(&header);
        found.sequence = header.sequence;
    }
    if (found.verdict == EDGEPC_OK) {
        found.verdict = judge_body(flash, slot, header.body_checksum);
    }
    return found;
}

static int newest_whole(const finding found[SLOTS])
{
    if (found[0].verdict == EDGEPC_OK && found[1].verdict == EDGEPC_OK) {
        const uint32_t lead = found[1].sequence - found[0].sequence; /* This is right across a wrap too. */
        return lead <= INT32_MAX;
    }
    if (found[0].verdict == EDGEPC_OK) {
        return 0;
    }
    return found[1].verdict == EDGEPC_OK ? 1 : NO_SLOT;
}

static int either_is(const finding found[SLOTS], int verdict)
{
    return found[0].verdict == verdict || found[1].verdict == verdict;
}

static void seal(edgepc_saved *saved, uint32_t sequence)
{
    edgepc_header *const header = &saved->header;
    header->magic = EDGEPC_MAGIC;
    header->version = EDGEPC_FORMAT_VERSION;
    header->model[0] = EDGEPC_FINGERPRINT_LOW;
    header->model[1] = EDGEPC_FINGERPRINT_HIGH;
    header->size = sizeof *saved;
    header->sequence = sequence;
    header->body_checksum = body_checksum(saved);
    header->header_checksum = header_checksum(header);
}

static int write_slot(const edgepc_flash *flash, int slot, const edgepc_saved *saved)
{
    if (flash->erase(flash->context, slot) != 0 ||
        flash->write(flash->context, slot, 0, saved, sizeof *saved) != 0) {
        return EDGEPC_FLASH_FAILED;
    }
    const finding written = examine(flash, slot);
    const int is_there = written.verdict == EDGEPC_OK && written.sequence == saved->header.sequence;
    return is_there ? EDGEPC_OK : EDGEPC_FLASH_FAILED;
}

int edgepc_save(edgepc_state *state, const edgepc_flash *flash)
{
    if (!EDGEPC_LEARNS) {
        return EDGEPC_FROZEN;
    }
    edgepc_finish_review(state);
    if (!edgepc_is_sound(state)) {
        return EDGEPC_DAMAGED;
    }
    const finding found[SLOTS] = {examine(flash, 0), examine(flash, 1)};
    if (either_is(found, EDGEPC_FLASH_FAILED)) { /* The slot that cannot be read may be the newest. */
        return EDGEPC_FLASH_FAILED;
    }
    if (either_is(found, EDGEPC_OTHER_MODEL)) {
        return EDGEPC_OTHER_MODEL;
    }
    const int newest = newest_whole(found);
    seal(&state->saved, newest == NO_SLOT ? 1 : found[newest].sequence + 1);
    return write_slot(flash, newest == 0 ? 1 : 0, &state->saved);
}

static int read_slot(edgepc_state *state, const edgepc_flash *flash, int slot)
{
    edgepc_saved *const saved = &state->saved;
    if (flash->read(flash->context, slot, 0, saved, sizeof *saved) != 0) {
        return EDGEPC_FLASH_FAILED;
    }
    /* A half-written cell may read differently each time, so this reading is checked too. */
    const int is_whole = saved->header.body_checksum == body_checksum(saved) && edgepc_is_sound(state);
    return is_whole ? EDGEPC_OK : EDGEPC_DAMAGED;
}

int edgepc_load(edgepc_state *state, const edgepc_flash *flash)
{
    if (!EDGEPC_LEARNS) {
        return EDGEPC_FROZEN;
    }
    edgepc_finish_review(state);
    state->latest.valid = 0;
    finding found[SLOTS] = {examine(flash, 0), examine(flash, 1)};
    /* Falling back after a failed read would lose the newer state at the next save, so that is reported. */
    while (!either_is(found, EDGEPC_FLASH_FAILED) && either_is(found, EDGEPC_OK)) {
        const int slot = newest_whole(found);
        found[slot].verdict = read_slot(state, flash, slot);
        if (found[slot].verdict == EDGEPC_OK) {
            return EDGEPC_OK;
        }
    }
    edgepc_become_as_exported(state);
    if (either_is(found, EDGEPC_FLASH_FAILED)) {
        return EDGEPC_FLASH_FAILED;
    }
    if (either_is(found, EDGEPC_OTHER_MODEL)) {
        return EDGEPC_OTHER_MODEL;
    }
    return either_is(found, EDGEPC_DAMAGED) ? EDGEPC_DAMAGED : EDGEPC_NOTHING_SAVED;
}
