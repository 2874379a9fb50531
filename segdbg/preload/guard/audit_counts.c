// One audit: finds the references to every object, and notes each object whose balance has changed.
#include "audit.h"

// Tables of objects are small, and arrays of numbers are not.
enum { MOST_SCANNED = 1 << 20, IMMORTAL = 1 << 29, MOST_BASES = 100, MOST_UNPAID = 100 };

static uint32_t first_unused, static_count;
static const struct object* victim;

static bool is_mortal(const struct object* object) { return (uint32_t)object->count < IMMORTAL; }

static struct account* open_account(uint32_t number, struct object* object) {
    ledger.accounts[number] = (struct account){.object = object, .first_audit = ledger.audit_count};
    return &ledger.accounts[number];
}

// Its own, or the free one that it would get.
static struct account* static_account(const void* address) {
    uintptr_t place = (uintptr_t)address * 0x9E3779B97F4A7C15 >> 40;
    for (;; place++) {
        struct account* account = &ledger.accounts[1 + place % STATIC_ACCOUNTS];
        if (!account->object || account->object == address) return account;
    }
}

struct account* known_account(const void* address) {
    const struct block* block = block_at(address);
    struct account* account = block ? &ledger.accounts[block->account] : static_account(address);
    return address && account->object == address ? account : NULL;
}

// A freed object gets one too, since what still points to it is the evidence.
static struct account* account_in(struct block* block) {
    if (block->account) return &ledger.accounts[block->account];
    bool is_object = block->state == LIVE ? block->is_for_objects && find_object(block) : block->type != NULL;
    if (!is_object || (!first_unused && ledger.account_count == MOST_ACCOUNTS)) return NULL;
    block->account = first_unused ? first_unused : ledger.account_count++;
    first_unused = first_unused ? ledger.accounts[first_unused].next_unused : 0;
    return open_account(block->account, object_in(block));
}

// Only an owner vouches that an address outside the guard's blocks is an object's.
static struct account* account_of(uintptr_t address, bool is_owned) {
    if (!address || address % 8) return NULL;
    struct object* object = (struct object*)address;
    struct block* block = block_at((char*)address);
    struct account* account = block ? account_in(block) : static_account(object);
    if (!block && !account->object && is_owned && static_count < STATIC_ACCOUNTS / 2 &&
        is_readable(address, sizeof *object) && is_mortal(object)) {
        static_count++;
        open_account((uint32_t)(account - ledger.accounts), object);
    }
    return account && account->object == object ? account : NULL;
}

static int count_owner(struct object* object, void* holder) {
    struct account* account = account_of((uintptr_t)object, true);
    if (account) {
        account->owners_found++;
        account->last_holder = holder;
    }
    return 0;
}

// What the holder has just declared as its own is not counted again.
static void count_pointers_in(const struct block* holder, const uintptr_t* start, const uintptr_t* end) {
    for (const uintptr_t* each = start; each < end; each++) {
        struct account* account = account_of(*each, false);
        if (account && !(holder && account->last_holder == holder)) account->pointers_found++;
    }
}

static void count_pointers(const uintptr_t* start, const uintptr_t* end) { count_pointers_in(NULL, start, end); }

static void count_in_frame(uintptr_t frame, const uintptr_t* start, const uintptr_t* end, bool are_owners) {
    struct block* block = block_at((char*)frame);
    struct account* container = block ? account_in(block) : NULL;
    if (container) container->is_running = true;
    if (!are_owners) count_pointers(start, end);
    for (const uintptr_t* each = start; are_owners && each < end; each++) count_owner((struct object*)*each, NULL);
}

static bool has_extensions_fields(const struct type* type) {
    for (int step = 0; type && step < MOST_BASES; type = type->base, step++) {
        if (type->traverse && !is_in_interpreter((uintptr_t)type->traverse)) return true;
        if (!(type->flags & HEAP_TYPE) && !is_in_interpreter((uintptr_t)type)) return true;
        // A class that is written in Python has no fields unless it takes part in collections.
        if ((type->flags & (HEAP_TYPE | HAS_GC)) == HEAP_TYPE && type->basic_size > sizeof(struct object)) return true;
    }
    return false;
}

static const uintptr_t* end_of(const struct block* block) {
    return (const uintptr_t*)block->address + (block->size < MOST_SCANNED ? block->size : MOST_SCANNED) / 8;
}

static void count_in_object(const struct block* block, struct object* object) {
    enum { PLAIN_DATA = 1 << 24 | 1 << 27 | 1 << 28, TUPLE_OR_DICT = 1 << 26 | 1 << 29 };  // int, bytes and str
    const struct type* type = object->type;
    const uintptr_t* words = (const uintptr_t*)object;
    // Its type may be the very object that was freed too soon.
    if (!is_type(type)) return count_pointers(words + 1, words + 2);
    // The collector stops tracking tuples and dicts of plain values. Any other untracked object may be half made.
    bool is_tracked = type->flags & HAS_GC && (words[-2] || (type->flags & TUPLE_OR_DICT && !(type->flags & HEAP_TYPE)));
    if (is_tracked && type->traverse) type->traverse(object, count_owner, (void*)block);
    if (type->flags & HEAP_TYPE) count_pointers_in(block, words + 1, words + 2);
    if (type->flags & HAS_GC ? has_extensions_fields(type) : !(type->flags & PLAIN_DATA)) {
        count_pointers_in(block, words + 2, end_of(block));
    }
}

// The interpreter's own buffers are full of stale pointers, and what they own is declared by their objects.
static bool is_searched(const struct block* block) {
    return block->made.stack && !is_in_interpreter(segdbg_guard.depot[block->made.stack + 1]);
}

// Whether an owner that keeps its pointer there would be found.
bool is_counted(const struct block* block, const char* address) {
    return address - block->address < MOST_SCANNED || block->is_for_objects || !is_searched(block);
}

static void count_in_block(struct block* block) {
    struct account* account = block->is_for_objects ? account_in(block) : NULL;
    if (account && account->object->count && !account->is_running) count_in_object(block, account->object);
    if (!account && is_searched(block) &&
        (!chunk_of(block->address)->is_paged || is_readable((uintptr_t)block->address, 1))) {
        count_pointers((const uintptr_t*)block->address, end_of(block));
    }
}

// Some objects declare their class without owning it, and no harm comes of that.
static bool is_overdrawn(const struct account* account, bool is_freed, bool is_static) {
    if (is_static) return account->unpaid > MOST_UNPAID && !IS_METACLASS(account->object->type);
    return is_freed && account->is_freed && account->unpaid > 0 && account->owners_found;
}

static void settle(struct account* account, bool is_freed, bool is_static) {
    if (!victim && is_overdrawn(account, is_freed, is_static)) victim = account->object;
    int32_t count = is_freed ? 0 : account->object->count, unpaid = account->owners_found - count;
    bool has_changed = unpaid != account->unpaid || account->pointers_found != account->pointers;
    has_changed |= is_freed != account->is_freed;
    account->is_freed = is_freed;
    if (has_changed && (uint32_t)count < IMMORTAL && ledger.change_count < MOST_CHANGES) {
        ledger.changes[ledger.change_count] = (struct change){
            account->latest_change, ledger.audit_count, count, account->owners_found, account->pointers_found};
        account->latest_change = ledger.change_count++;
        account->unpaid = unpaid;
        account->pointers = account->pointers_found;
    }
    account->owners_found = account->pointers_found = 0;
    account->last_holder = NULL;
    account->is_running = false;
}

static void settle_all(void) {
    for (uint32_t number = 1; number < ledger.account_count; number++) {
        struct account* account = &ledger.accounts[number];
        if (!account->object) continue;
        const struct block* block = block_at((char*)account->object);
        if (number <= STATIC_ACCOUNTS) {
            if (is_readable((uintptr_t)account->object, sizeof(struct object))) settle(account, false, true);
        } else if (block && block->account == number) {
            settle(account, block->state == FREED, false);
        } else {  // its block has been used again
            *account = (struct account){.next_unused = first_unused};
            first_unused = number;
        }
    }
}

bool is_still_referred_to(const struct block* block) {
    return block->account && ledger.accounts[block->account].unpaid + ledger.accounts[block->account].pointers > 0;
}

// The guard's lock must be held, so that no other thread frees a block meanwhile.
// Returns an object that has plainly lost references, if this audit and the last have seen one.
const struct object* count_references(void) {
    victim = NULL;
    visit_frames(count_in_frame);
    for (size_t number = 1; number <= segdbg_guard.chunk_count; number++) {
        struct chunk* chunk = &segdbg_guard.chunks[number];
        for (struct block* block = chunk->blocks; chunk->length && block < chunk->blocks + chunk->used; block++) {
            if (block->state == LIVE) count_in_block(block);
        }
    }
    visit_extensions_data(count_pointers);
    settle_all();
    return victim;
}
