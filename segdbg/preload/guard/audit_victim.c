// Follows the object that died in the last run, so that an audit is made wherever the job handles it in a new way.
// A loss would otherwise go unseen if an owner that no audit finds took the object soon after, and that owner's
// rightful release would be blamed.
#include "audit.h"

enum { FEWEST_AUDITS = 48, MOST_NANOSECONDS = 1500000000, WAYS = 1 << 12 };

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

// Whether its count has just changed or it is on the frame's stack, and never before at this site with this count.
bool is_victim_handled_anew(uintptr_t frame, uint32_t site) {
    static uint64_t ways[WAYS], audits, nanoseconds;
    static int32_t last_count;
    if (!followed || followed->state != LIVE || followed->birth != wanted_birth) return false;
    if (!ledger.followed && !find_object(followed)) return false;
    ledger.followed = object_in(followed);
    ledger.followed_until = ledger.ticks;
    int32_t count = ledger.followed->count;
    uint64_t way = (uint64_t)site << 32 | (uint32_t)count, *known = &ways[(site * 31 + (uint32_t)count) % WAYS];
    bool is_new = *known != way && (count != last_count || is_on_stack(frame, ledger.followed));
    last_count = count;
    if (!is_new) return false;
    *known = way;
    nanoseconds += ledger.audit_count ? ledger.audits[ledger.audit_count - 1].nanoseconds : 0;
    if (++audits > FEWEST_AUDITS && nanoseconds > MOST_NANOSECONDS) followed = NULL;
    return true;
}
