// Follows the object that died in the last run, so that an audit is made wherever the job handles it.
// A loss would otherwise go unseen if an owner that no audit finds took the object soon after, and that owner's
// rightful release would be blamed.
#include "audit.h"

// The following stops once it has had both this many audits and this much time for them.
enum { FEWEST_AUDITS = 48, MOST_NANOSECONDS = 1500000000 };
// Past this many audits at ways of handling it that have had one, only new ways get one.
enum { MOST_REPEATS = 24, WAY_BITS = 14 };

static uint32_t wanted_birth, next_birth;
static struct block* followed;

void follow(uint32_t birth) { wanted_birth = birth; }

// Addresses differ between runs. The visit to an instruction, and the order of the objects that it makes, do not.
void number_births_from(uint32_t site, uint32_t visit) {
    uint64_t mixed = ((uint64_t)site << 32 | visit) * 0x9E3779B97F4A7C15;
    next_birth = (uint32_t)((mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 >> 32);
}

void note_birth(struct block* block) {
    block->birth = next_birth ? next_birth++ : 0;
    if (block->birth && block->birth == wanted_birth && !ledger.followed) followed = block;
}

// A way is a site and the change of the count just before it. A loss changes that by one less than the healthy call.
static bool is_new_way(uint32_t site, int32_t change) {
    static uint64_t ways[1 << WAY_BITS];
    uint64_t way = (uint64_t)(site + 1) << 32 | (uint32_t)change;
    uint64_t* known = &ways[way * 0x9E3779B97F4A7C15 >> (64 - WAY_BITS)];
    bool is_new = *known != way;
    *known = way;
    return is_new;
}

// It is handled when its count has just changed, or it is on the frame's stack or has just left that.
// `can_audit` is false while another thread is in the middle of one.
bool does_victim_need_audit(uintptr_t frame, uint32_t site, bool can_audit) {
    static uint64_t audits, repeats, nanoseconds;
    static int32_t last_count;
    static bool was_on_stack, has_missed_one;
    if (!followed) return false;
    if (followed->state != LIVE || followed->birth != wanted_birth) {
        followed = NULL;
        return true;  // it has just died
    }
    if (!ledger.followed && !find_object(followed)) return false;
    ledger.followed = object_in(followed);
    if (!has_missed_one) ledger.followed_until = ledger.ticks;
    int32_t change = ledger.followed->count - last_count;
    bool is_handled = change || was_on_stack;
    last_count += change;
    was_on_stack = is_on_stack(frame, ledger.followed);
    if (!is_handled && !was_on_stack) return false;
    if (!can_audit || (!is_new_way(site, change) && ++repeats > MOST_REPEATS)) {
        has_missed_one = true;
        return false;
    }
    nanoseconds += ledger.audit_count ? ledger.audits[ledger.audit_count - 1].nanoseconds : 0;
    if (++audits > FEWEST_AUDITS && nanoseconds > MOST_NANOSECONDS) followed = NULL;
    return true;
}
