// The guard: an allocator that stops a job at its first misuse of memory, and remembers who made and freed each block.
// It only keeps records. segdbg reads them from the stopped process, in capture/guard/guard_records.py, which must
// agree with the structs here.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../cpu.h"
#include "../dynamic_symbols.h"

#ifndef __GLIBC__
#error "The guard needs glibc."
#endif

// The job's frame, as the exported function that it called finds it. The stack is recorded from there on.
struct caller {
    uintptr_t return_address, stack_pointer, frame_pointer;
};
#define CALLER                                                                                   \
    (&(struct caller){(uintptr_t)__builtin_return_address(0), (uintptr_t)__builtin_dwarf_cfa(), \
                      *(uintptr_t*)__builtin_frame_address(0)})

enum state { UNUSED, LIVE, FREED };
enum misuse { NO_MISUSE, USE_AFTER_FREE, DOUBLE_FREE, INVALID_FREE, OVERFLOW, UNDERFLOW, LOST_REFERENCES };
// The ways in which the guard has checked less than it would like to.
enum shortfall {
    OUT_OF_PAGES = 1,
    OUT_OF_STACKS = 2,
    UNCHECKED_BLOCKS = 4,
    TURNED_OFF = 8,
    IMPORTS_POOLED = 16,
    COMMON_POOLED = 32,
    LIMITED_LATER = 64
};
// Python's small objects are too many to get a page each.
enum content { BUFFER, PYTHON_OBJECT };

struct event {
    uint32_t stack, tid;
};

// A block of the heap, or a mapping.
struct block {
    char* address;
    size_t size;
    struct block* next;
    struct event made, freed;
    uint8_t state, resizes, was_read_past : 1, is_for_objects : 1;
    // For a Python object that was freed or audited: where it starts in the block, and its type.
    uint8_t object_offset;
    uint32_t account;
    struct type* type;
    uint32_t birth;  // see audit_victim.c
};

// A row of slots of one size. A paged slot ends in two closed pages. A pooled one has only canaries and poison.
struct chunk {
    char* base;
    size_t length, slot_size;
    struct block* blocks;
    uint32_t used, is_paged;
    struct block only;  // the record of a block that is large enough to have a chunk to itself
};

struct guard {
    uint32_t format, shortfalls, covers_python, python_minor;
    struct chunk* chunks;
    size_t chunk_count;
    struct block* mappings;
    size_t mapping_count;
    uint64_t* depot;
    // A misuse that the guard found by itself, with no fault.
    uint32_t misuse, misuse_tid;
    char* misused_address;
    struct block* misused_block;
    struct ledger* ledger;  // see audit.h
};
extern EXPORT struct guard segdbg_guard;

// Python's small objects, and what packages make as they load, are too many for long native stacks.
enum { MOST_NATIVE_FRAMES = 32, FEW_FRAMES = 6, ONLY_THE_CALLER = 1, MOST_PYTHON_WORDS = 96 };
struct stack {
    uint32_t native_count, python_count;
    bool is_in_package_import;
    // Return addresses, then Python's frames. See python_stack.c for those.
    uint64_t words[MOST_NATIVE_FRAMES + MOST_PYTHON_WORDS];
};

// unwind_tables.c
void share_loader_with_job(const struct dl_phdr_info* libc);
// An allocation puts these around unwind_entry_for. False if it cannot be called now.
bool begin_search(void);
void end_search(void);
// NULL if the address has none. `function` gets where the code that it describes begins.
const uint8_t* unwind_entry_for(uintptr_t address, uintptr_t* function);

// start.c
extern size_t page_size;
extern bool has_guard_regions;
extern pthread_rwlock_t loader_use;
bool is_on(void);
bool may_take_addresses(void);
bool is_vfork_child(void);
bool enter(struct stack* stack, const struct caller* caller, uint32_t depth);
void leave(void);
uint32_t own_tid(void);
struct event event_of(const struct stack* stack);
void note_misuse(enum misuse misuse, const char* address, struct block* block);
// pages.c
void* map(void* address, size_t length, int protection, int flags);
void* table(size_t size);
bool open_pages(char* start, size_t length, bool is_own_mapping);
void close_pages(char* start, size_t length, bool is_own_mapping);
bool is_readable(uintptr_t address, size_t size);
void forget_readable(const char* start, size_t length);
// slots.c
struct block* take_slot(size_t size, size_t alignment, bool is_paged);
void give_slot_back(struct block* block);
struct chunk* chunk_of(const char* address);
struct block* block_at(const char* address);
char* end_of_slot(const struct block* block);
// rationing.c
enum { LARGEST_POOLED = 16384 };
extern size_t paged_blocks, most_paged_blocks;
bool gets_pages(size_t size, uint32_t stack, bool is_in_package_import);
// blocks.c
void* allocate(size_t size, size_t alignment, enum content content, const struct caller* caller);
void* allocate_zeros(size_t size, enum content content, const struct caller* caller);
void* resize(void* address, size_t size, enum content content, const struct caller* caller);
void release(void* address, enum content content, const struct caller* caller);
bool tolerate_read(const char* address, bool can_tell_writes);
// malloc_family.c
size_t product(size_t count, size_t size);
// libc_symbols.c
void replace_libc_symbols(void);
size_t usable_size_in_glibc(void* address);
// depot.c
uint64_t* depot_room(size_t count);
uint32_t keep(const uint64_t* words, size_t count, uint32_t shape);
// native_stack.c, python_stack.c, python_allocators.c, python_objects.c
void record_native_stack(struct stack* stack, const struct caller* caller, uint32_t depth);
void find_python(const char* layouts);
void record_python_stack(struct stack* stack);
void guard_python_allocators(void);
bool is_free_threaded(void);
void empty_free_lists(void);
bool find_object(struct block* block);
// audit_clock.c, audit_calls.c, audit_counts.c, audit_victim.c
void note_birth(struct block* block);
bool is_still_referred_to(const struct block* block);
void prepare_audits(const char* windows);
void watch_calls(bool is_on);
bool follow_call(const char* address, ucontext_t* context);
// faults.c
void catch_faults(void);

int __sigaction(int number, const struct sigaction* action, struct sigaction* old);
// glibc's own allocator, for the blocks that the guard does not check.
void* __libc_memalign(size_t alignment, size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* address, size_t size);
void __libc_free(void* address);
