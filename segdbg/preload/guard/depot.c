// Keeps each different stack, and each different description of code, once. An entry is known by its position in the
// depot, in words; 0 stands for none.
#include "guard.h"

#include <string.h>

enum { DEPOT_WORDS = 1 << 25, BUCKET_BITS = 20 };

struct entry {
    uint32_t next, shape;
    uint64_t words[];
};

static uint32_t buckets[1 << BUCKET_BITS];
static size_t used = 1;

// Where the words of the next entry would go. NULL once the depot is full.
uint64_t* depot_room(size_t count) {
    if (!segdbg_guard.depot) segdbg_guard.depot = table(DEPOT_WORDS * sizeof(uint64_t));
    if (segdbg_guard.depot && used + 1 + count <= DEPOT_WORDS) return segdbg_guard.depot + used + 1;
    segdbg_guard.shortfalls |= OUT_OF_STACKS;
    return NULL;
}

// Entries of the same `shape` must have the same `count`.
uint32_t keep(const uint64_t* words, size_t count, uint32_t shape) {
    uint64_t hash = 0;
    for (size_t at = 0; at < count; at++) hash = (hash << 7 | hash >> 57) + words[at] * 0x9E3779B97F4A7C15;
    uint32_t* bucket = &buckets[hash * 0x9E3779B97F4A7C15 >> (64 - BUCKET_BITS)];  // Fibonacci hashing
    for (uint32_t position = *bucket; position;) {
        const struct entry* entry = (struct entry*)&segdbg_guard.depot[position];
        if (entry->shape == shape && memcmp(entry->words, words, count * sizeof(uint64_t)) == 0) return position;
        position = entry->next;
    }
    uint64_t* room = depot_room(count);
    if (!room) return 0;
    memmove(room, words, count * sizeof(uint64_t));
    *(struct entry*)&segdbg_guard.depot[used] = (struct entry){*bucket, shape};
    *bucket = (uint32_t)used;
    used += 1 + count;
    return *bucket;
}
