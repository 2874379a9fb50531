// Where blocks live: chunks of equal slots, so that any address leads to its block by one division.
#include "guard.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CHUNK_BITS = 24, ADDRESS_BITS = 48, MOST_CHUNKS = 1 << 14 };
#define CHUNK_SIZE ((size_t)1 << CHUNK_BITS)
#define LARGEST_SHARED (CHUNK_SIZE / 8)

struct size_class {
    struct chunk* newest;
    struct block* unused;
};

static struct chunk chunks[MOST_CHUNKS];  // the first stands for none
static uint16_t* chunk_numbers;           // by address
static struct size_class classes[2][4 * ADDRESS_BITS];
static struct block* unused_own_chunks;

static size_t round_up(size_t size, size_t step) { return (size + step - 1) & ~(step - 1); }

static int highest_bit(size_t size) { return 63 - __builtin_clzl(size); }

// There are four sizes between each power of two and the next.
static size_t class_size(size_t size, size_t step) {
    size_t quarter = (size_t)1 << highest_bit(size | 4) >> 2;
    return round_up(size, quarter > step ? quarter : step);
}

static struct size_class* class_of(size_t room, bool is_paged) {
    int bit = highest_bit(room);
    return &classes[is_paged][4 * bit + (int)(room >> (bit - 2) & 3)];
}

static void number_addresses(const struct chunk* chunk, uint16_t number) {
    for (size_t at = 0; at < chunk->length; at += CHUNK_SIZE) {
        chunk_numbers[(uintptr_t)(chunk->base + at) >> CHUNK_BITS] = number;
    }
}

// Each starts at a multiple of CHUNK_SIZE, so that no two share an entry of `chunk_numbers`.
static bool place(struct chunk* chunk, size_t length, int protection) {
    if (!chunk_numbers) chunk_numbers = table(sizeof(uint16_t) << (ADDRESS_BITS - CHUNK_BITS));
    char* start = chunk_numbers ? map(NULL, length + CHUNK_SIZE, protection, MAP_NORESERVE) : NULL;
    if (!start) return false;
    chunk->base = (char*)round_up((uintptr_t)start, CHUNK_SIZE);
    chunk->length = length;
    syscall(SYS_munmap, start, chunk->base - start);
    syscall(SYS_munmap, chunk->base + length, start + CHUNK_SIZE - chunk->base);
    number_addresses(chunk, (uint16_t)(chunk - chunks));
    return true;
}

static struct chunk* next_chunk(void) {
    segdbg_guard.chunks = chunks;
    return segdbg_guard.chunk_count + 1 < MOST_CHUNKS ? &chunks[segdbg_guard.chunk_count + 1] : NULL;
}

static struct chunk* new_shared_chunk(size_t slot_size, bool is_paged) {
    struct chunk* chunk = next_chunk();
    if (!chunk) return NULL;
    size_t table_size = CHUNK_SIZE / slot_size * sizeof(struct block);
    if (!may_take_addresses() || !(chunk->blocks = table(table_size))) return NULL;
    if (!place(chunk, CHUNK_SIZE, PROT_READ | PROT_WRITE)) {
        syscall(SYS_munmap, chunk->blocks, table_size);
        return NULL;
    }
    if (is_paged) close_pages(chunk->base, CHUNK_SIZE, false);
    chunk->slot_size = slot_size;
    chunk->is_paged = is_paged;
    segdbg_guard.chunk_count++;
    return chunk;
}

static struct block* own_chunk(size_t slot_size) {
    struct block* unused = unused_own_chunks;
    struct chunk* chunk = unused ? (struct chunk*)((char*)unused - offsetof(struct chunk, only)) : next_chunk();
    // Each is up to three of the kernel's mappings, and small blocks need chunks too.
    if (!unused && segdbg_guard.chunk_count >= MOST_CHUNKS / 2) return NULL;
    if (!chunk || !may_take_addresses() || !place(chunk, slot_size, PROT_NONE)) return NULL;
    if (unused) {
        unused_own_chunks = unused->next;
    } else {
        segdbg_guard.chunk_count++;
    }
    *chunk = (struct chunk){chunk->base, slot_size, slot_size, &chunk->only, 1, true, {.address = chunk->base}};
    return &chunk->only;
}

// A slot with room for `size` bytes at any `alignment`. Until the caller sets it, its address is somewhere in it.
struct block* take_slot(size_t size, size_t alignment, bool is_paged) {
    size_t room = size + (!is_paged || alignment > page_size ? alignment : 0);
    if (is_paged && room > LARGEST_SHARED) return own_chunk(round_up(room, page_size) + 3 * page_size);
    room = class_size(room, is_paged ? page_size : 16);
    struct size_class* class = class_of(room, is_paged);
    struct block* block = class->unused;
    if (block) {
        class->unused = block->next;
        return block;
    }
    size_t slot_size = room + (is_paged ? 2 * page_size : 0);
    if (!class->newest || (class->newest->used + 1) * slot_size > CHUNK_SIZE) {
        class->newest = new_shared_chunk(slot_size, is_paged);
        if (!class->newest) return NULL;
    }
    block = &class->newest->blocks[class->newest->used];
    block->address = class->newest->base + class->newest->used++ * slot_size;
    return block;
}

// A shared slot keeps its record until it is used again, so that a late use of it is still explained.
void give_slot_back(struct block* block) {
    struct chunk* chunk = chunk_of(block->address);
    struct block** unused = &unused_own_chunks;
    if (block == &chunk->only) {
        number_addresses(chunk, 0);
        syscall(SYS_munmap, chunk->base, chunk->length);
        chunk->length = 0;
    } else {
        unused = &class_of(chunk->slot_size - (chunk->is_paged ? 2 * page_size : 0), chunk->is_paged)->unused;
    }
    block->next = *unused;
    *unused = block;
}

struct chunk* chunk_of(const char* address) {
    if (!chunk_numbers || (uintptr_t)address >> ADDRESS_BITS) return NULL;
    struct chunk* chunk = &chunks[chunk_numbers[(uintptr_t)address >> CHUNK_BITS]];
    return (size_t)(address - chunk->base) < chunk->length ? chunk : NULL;
}

struct block* block_at(const char* address) {
    struct chunk* chunk = chunk_of(address);
    size_t slot = chunk ? (size_t)(address - chunk->base) / chunk->slot_size : 0;
    return chunk && slot < chunk->used ? &chunk->blocks[slot] : NULL;
}

// Where the usable part of its slot ends.
char* end_of_slot(const struct block* block) {
    struct chunk* chunk = chunk_of(block->address);
    return chunk->base + (size_t)(block - chunk->blocks + 1) * chunk->slot_size - (chunk->is_paged ? 2 * page_size : 0);
}
