// The life of a block, and the checks on it.
//
// A paged block has pages of its own, and ends at a closed one. When it is freed, its pages are closed too. So a bad
// access faults at once. A pooled block shares its pages. When it is freed, it is filled with a pointer that faults if
// it is followed, and that tells which block it came from. Both have canaries, and wait in quarantine before reuse.
#include "guard.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

enum { CANARY = 0xAB, CANARY_SIZE = 16, MOST_CANARY = 64, LARGEST_SMALL_OBJECT = 512, FIELD_ROOM = 0x400 };
// Vector code may read this far past a block and never use what it read.
enum { TOLERATED_READ = 128 };
// Each page that is opened for such a read is a mapping of its own.
enum { MOST_READ_ONLY = 2000 };
// A block that keeps growing or shrinking by a little is left to glibc, which need not copy it each time.
enum { MANY_RESIZES = 32, SMALL_CHANGE = 16 };

struct quarantine {
    struct block *oldest, *newest;
    size_t count, bytes, most_count, most_bytes;
};

// Pooled blocks keep their memory, while paged ones keep only their addresses.
static struct quarantine pooled = {.most_count = 1 << 19, .most_bytes = (size_t)64 << 20};
static struct quarantine paged = {.most_count = 1 << 18, .most_bytes = (size_t)8 << 30};
// What is freed in an import is soon used again, so that it stays in the CPU's cache.
static struct quarantine pooled_in_imports = {.most_count = 1 << 11, .most_bytes = (size_t)1 << 20};
static size_t blocks_read_past;
static bool is_glibc_in_use;

static size_t least(size_t one, size_t other) { return one < other ? one : other; }

static char* page_of(const char* address) { return (char*)((uintptr_t)address & ~(page_size - 1)); }

static bool has_own_chunk(const struct block* block) { return block == &chunk_of(block->address)->only; }

static size_t canary_before(const struct block* block) {
    if (!chunk_of(block->address)->is_paged) return CANARY_SIZE;
    return least((size_t)(block->address - page_of(block->address)), MOST_CANARY);
}

static size_t canary_after(const struct block* block) {
    return least((size_t)(end_of_slot(block) - block->address) - block->size, MOST_CANARY);
}

// An address in the kernel's half, made of the chunk's number, the slot's number, and room for a field's offset.
static uint64_t poison_of(const struct block* block) {
    const struct chunk* chunk = chunk_of(block->address);
    uint64_t slot = (uint64_t)(chunk - segdbg_guard.chunks) << 31 | (uint64_t)(block - chunk->blocks) << 12;
    return 0xFFFFC00000000000 | slot | FIELD_ROOM;
}

// A freed object is left with one reference, and a type that faults. So whoever releases it next is stopped there.
static uint64_t poison_at(const struct block* block, uint64_t poison, size_t word) {
    size_t count_at = block->object_offset / 8U;
    return !block->type ? poison : word == count_at ? 1 : word == count_at + 1 ? poison - FIELD_ROOM : poison;
}

static void expect(struct block* block, const char* start, size_t size, int byte, enum misuse misuse) {
    if (size == 0 || (*start == (char)byte && memcmp(start, start + 1, size - 1) == 0)) return;
    for (size_t at = 0; at < size; at++) {
        if (start[at] != (char)byte) {
            note_misuse(misuse, start + at, block);
            return;
        }
    }
}

static struct block* pooled_before(struct block* block) {
    const struct chunk* chunk = chunk_of(block->address);
    return !chunk->is_paged && block > chunk->blocks && block[-1].state == LIVE ? &block[-1] : NULL;
}

static void check_live(struct block* block) {
    expect(block, block->address + block->size, canary_after(block), CANARY, OVERFLOW);
    // An overflow of the block before it comes through this canary too.
    struct block* before = block->address[-(long)canary_before(block)] == (char)CANARY ? NULL : pooled_before(block);
    if (before) expect(before, before->address + before->size, canary_after(before), CANARY, OVERFLOW);
    expect(block, block->address - canary_before(block), canary_before(block), CANARY, UNDERFLOW);
    if (block->was_read_past) expect(block, end_of_slot(block), page_size, 0, OVERFLOW);
}

static void check_poison(struct block* block) {
    const uint64_t *words = (const uint64_t*)block->address, poison = poison_of(block);
    for (size_t at = 0; at < (block->size + 7) / 8; at++) {
        if (words[at] != poison_at(block, poison, at)) note_misuse(USE_AFTER_FREE, (const char*)&words[at], block);
    }
}

static struct block* new_block(size_t size, size_t alignment, bool is_paged) {
    if (!is_paged && size + alignment > LARGEST_POOLED * 2) return NULL;
    struct block* block = take_slot(is_paged ? size : size + CANARY_SIZE, alignment, is_paged);
    if (!block) return NULL;
    char* end = end_of_slot(block);
    char* address = (char*)((uintptr_t)(end - size - (is_paged ? 0 : CANARY_SIZE)) & ~(alignment - 1));
    if (!is_paged) {
        char* start = end - chunk_of(block->address)->slot_size;
        address = (char*)((uintptr_t)(start + alignment) & ~(alignment - 1));
        memset(address, 0, size);  // old poison in a new block would look like a use after free
    } else if (!open_pages(page_of(address), (size_t)(end - page_of(address)), has_own_chunk(block))) {
        give_slot_back(block);
        return NULL;
    }
    *block = (struct block){.address = address, .size = size, .state = LIVE};
    memset(address - canary_before(block), CANARY, canary_before(block));
    memset(address + size, CANARY, canary_after(block));
    paged_blocks += is_paged;
    return block;
}

static bool is_small_object(size_t size, enum content content) {
    return content == PYTHON_OBJECT && size <= LARGEST_SMALL_OBJECT;
}

static uint32_t depth_for(size_t size, enum content content) {
    if (segdbg_guard.ledger) return ONLY_THE_CALLER;  // an audit needs no more, and is slow enough
    return is_small_object(size, content) ? FEW_FRAMES : MOST_NATIVE_FRAMES;
}

static void* unchecked(void* address) {
    is_glibc_in_use = true;  // mallinfo would not tell, if an allocator such as tcmalloc stands in for glibc's
    bool is_explained = segdbg_guard.shortfalls & (TURNED_OFF | LIMITED_LATER);
    if (address && !is_explained) __atomic_or_fetch(&segdbg_guard.shortfalls, UNCHECKED_BLOCKS, __ATOMIC_RELAXED);
    return address;
}

// It starts as zeros. NULL if the guard cannot take it on.
static void* checked(size_t size, size_t alignment, enum content content, const struct caller* caller) {
    int error = errno;
    struct stack stack;
    struct block* block = NULL;
    size = size ? size : 1;
    bool is_possible = size < PTRDIFF_MAX / 4 && alignment < PTRDIFF_MAX / 4;
    if (is_possible && enter(&stack, caller, depth_for(size, content))) {
        struct event made = event_of(&stack);
        bool is_paged = !is_small_object(size, content) && gets_pages(size, made.stack, stack.is_in_package_import);
        block = is_paged ? new_block(size, alignment, true) : NULL;
        block = block ? block : new_block(size, alignment, false);
        if (block) {
            block->made = made;
            block->is_for_objects = content == PYTHON_OBJECT;
            if (block->is_for_objects) note_birth(block);
        }
        leave();
    }
    errno = error;
    return block ? block->address : NULL;
}

void* allocate(size_t size, size_t alignment, enum content content, const struct caller* caller) {
    void* address = checked(size, alignment, content, caller);
    return address ? address : unchecked(__libc_memalign(alignment, size));
}

void* allocate_zeros(size_t size, enum content content, const struct caller* caller) {
    void* address = checked(size, 16, content, caller);
    return address ? address : unchecked(__libc_calloc(1, size));
}

static void hold(struct quarantine* held, struct block* block) {
    block->next = NULL;
    *(held->oldest ? &held->newest->next : &held->oldest) = block;
    held->newest = block;
    held->count++;
    held->bytes += block->size;
    while (held->oldest != block && (held->count > held->most_count || held->bytes > held->most_bytes)) {
        struct block* oldest = held->oldest;
        held->oldest = oldest->next;
        // These are the next two to leave, and have long since left the CPU's cache.
        __builtin_prefetch(held->oldest->next);
        __builtin_prefetch(held->oldest->address);
        held->count--;
        held->bytes -= oldest->size;
        if (held != &paged) check_poison(oldest);
        if (!segdbg_guard.misuse && !is_still_referred_to(oldest)) give_slot_back(oldest);
    }
}

static void retire(struct block* block, const struct stack* stack) {
    check_live(block);
    if (block == segdbg_guard.misused_block) return;
    block->state = FREED;
    block->freed = event_of(stack);
    if (chunk_of(block->address)->is_paged) {
        char* start = page_of(block->address);
        if (block->was_read_past) mprotect(end_of_slot(block), page_size, PROT_READ | PROT_WRITE);
        blocks_read_past -= block->was_read_past;
        close_pages(start, (size_t)(end_of_slot(block) - start) + block->was_read_past * page_size, has_own_chunk(block));
        paged_blocks--;
        hold(&paged, block);
    } else {
        uint64_t *words = (uint64_t*)block->address, poison = poison_of(block);
        for (size_t at = 0; at < (block->size + 7) / 8; at++) words[at] = poison_at(block, poison, at);
        hold(stack->is_in_package_import ? &pooled_in_imports : &pooled, block);
    }
}

// A pointer from outside the guard's chunks can be valid only if glibc has handed one out.
static bool may_be_from_glibc(const char* address) {
    if (chunk_of(address) || (intptr_t)address < 0) return false;
    if (!is_glibc_in_use) {
        _Pragma("GCC diagnostic ignored \"-Wdeprecated-declarations\"") struct mallinfo usage = mallinfo();
        if (usage.arena || usage.hblks) is_glibc_in_use = true;
    }
    return is_glibc_in_use;
}

// The block that starts at `address`. NULL if there is none, or if it is glibc's.
static struct block* live_block(const char* address) {
    struct block* block = block_at(address);
    if (block && block->address == address && block->state == LIVE) return block;
    if (enter(NULL, NULL, 0)) {
        note_misuse(block && block->address == address ? DOUBLE_FREE : INVALID_FREE, address, block);
        leave();
    }
    return NULL;
}

void release(void* address, enum content content, const struct caller* caller) {
    if (!address) return;
    if (may_be_from_glibc(address) || !is_on()) {
        __libc_free(address);
        return;
    }
    int error = errno;
    struct stack stack;
    struct block* block = live_block(address);
    if (block && enter(&stack, caller, depth_for(block->size, content))) {
        if (block->state == LIVE) {
            if (block->is_for_objects) find_object(block);
            retire(block, &stack);
        } else {  // another thread has freed it in this very moment
            note_misuse(DOUBLE_FREE, address, block);
        }
        leave();
    }
    errno = error;
}

// A block always moves, so that a pointer that was kept from before is caught.
void* resize(void* address, size_t size, enum content content, const struct caller* caller) {
    if (!address) return allocate(size, 16, content, caller);
    if (may_be_from_glibc(address) || !is_on()) return __libc_realloc(address, size ? size : 1);
    struct block* old = live_block(address);
    if (!old) return NULL;
    size_t change = size > old->size ? size - old->size : old->size - size;
    bool creeps = size > LARGEST_POOLED && change < old->size / SMALL_CHANGE && old->resizes >= MANY_RESIZES;
    void* moved = creeps ? unchecked(__libc_memalign(16, size)) : allocate(size, 16, content, caller);
    if (!moved) return NULL;
    memcpy(moved, address, least(size, old->size));
    struct block* block = block_at(moved);
    if (block) block->resizes = (uint8_t)least(old->resizes + 1U, MANY_RESIZES);
    old->is_for_objects = false;  // an object that has moved has not died
    old->type = NULL;
    release(address, content, caller);
    return moved;
}

// Opens the first closed page after a block, for reading. The second still stops a read that goes on.
bool tolerate_read(const char* address, bool can_tell_writes) {
    struct block* block = block_at(address);
    if (!block || block->state != LIVE || !chunk_of(address)->is_paged) return false;
    char* end = end_of_slot(block);
    if (address < end || address >= block->address + block->size + TOLERATED_READ || !enter(NULL, NULL, 0)) return false;
    if (!block->was_read_past && open_pages(end, page_size, has_own_chunk(block))) {
        block->was_read_past = true;
        // Where the page is left writable, a write to it is found only when the block is freed.
        if (blocks_read_past++ < MOST_READ_ONLY && can_tell_writes) mprotect(end, page_size, PROT_READ);
    }
    leave();
    return block->was_read_past;
}

// Damage to a block that is never freed, or never leaves quarantine, can be found only now.
__attribute__((destructor)) static void check_all(void) {
    if (!enter(NULL, NULL, 0)) return;
    for (size_t number = 1; number <= segdbg_guard.chunk_count; number++) {
        struct chunk* chunk = &segdbg_guard.chunks[number];
        for (struct block* block = chunk->blocks; chunk->length && block < chunk->blocks + chunk->used; block++) {
            // The job may have protected a block's pages by itself.
            bool is_open = block->state == LIVE && is_readable((uintptr_t)block->address, 1);
            if (is_open && is_readable((uintptr_t)block->address + block->size - 1, 1)) check_live(block);
        }
    }
    for (struct block* block = pooled.oldest; block; block = block->next) check_poison(block);
    for (struct block* block = pooled_in_imports.oldest; block; block = block->next) check_poison(block);
    leave();
}
