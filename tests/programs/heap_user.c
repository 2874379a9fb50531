// Uses the heap as its first argument says, with no Python and no segdbg. It prints "survived" after a misuse that did
// not stop it at once.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void edges(void) {
    void* block = malloc(0);
    assert(block && realloc(block, 0) == NULL);
    errno = 0;
    assert(!malloc(SIZE_MAX) && errno == ENOMEM);
    errno = 0;
    assert(!calloc(SIZE_MAX / 2, 3) && errno == ENOMEM && !reallocarray(NULL, SIZE_MAX / 2, 3));
    char* kept = strdup("kept");
    assert(!realloc(kept, SIZE_MAX - 4096) && strcmp(kept, "kept") == 0);
    errno = EDOM;
    free(kept);
    free(NULL);
    assert(errno == EDOM && malloc_usable_size(NULL) == 0);
    assert(posix_memalign(&block, 24, 8) == EINVAL && posix_memalign(&block, 0, 8) == EINVAL);
    assert((uintptr_t)valloc(1) % getpagesize() == 0 && malloc_usable_size(pvalloc(1)) >= getpagesize());
}

// Blocks of seeded sizes and alignments are filled to their usable ends, resized, and checked.
static void* churn(void* seed_pointer) {
    unsigned seed = (unsigned)(uintptr_t)seed_pointer;
    struct { unsigned char* at; size_t size; } live[256] = {{0}};
    for (int step = 0; step < 4000; step++) {
        int index = rand_r(&seed) % 256, how = rand_r(&seed) % 4;
        size_t size = 1 + rand_r(&seed) % (1 << rand_r(&seed) % (step % 200 ? 15 : 23));
        size_t alignment = how == 0 ? 16U << rand_r(&seed) % 13 : 16;
        unsigned char* at = live[index].at;
        for (size_t n = 0; n < live[index].size; n += 61) assert(at[n] == index);
        if (how == 1) {
            at = realloc(at, size);
            for (size_t n = 0; n < size && n < live[index].size; n += 61) assert(at[n] == index);
        } else {
            free(at);
            at = how == 0 ? memalign(alignment, size) : how == 2 ? calloc(size, 1) : malloc(size);
            for (size_t n = 0; how == 2 && n < size; n += 61) assert(at[n] == 0);
        }
        assert(at && (uintptr_t)at % alignment == 0 && malloc_usable_size(at) >= size);
        live[index].at = memset(at, index, malloc_usable_size(at));
        live[index].size = size;
    }
    return NULL;
}

static void threads_and_forks(void) {
    pthread_t threads[3];
    for (uintptr_t n = 0; n < 3; n++) pthread_create(&threads[n], NULL, churn, (void*)n);
    for (int n = 0, status; n < 20; n++) {
        if (fork() == 0) _exit(!strdup("in the child"));
        assert(wait(&status) > 0 && status == 0);
    }
    for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);
}

static void a_million_blocks(void) {
    static long* blocks[1000000];
    for (long n = 0; n < 1000000; n++) *(blocks[n] = malloc(24)) = n;
    // The job must still be able to make mappings of its own.
    for (int n = 0; n < 20000; n++) assert(mmap(NULL, 4096, n % 2, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    for (long n = 0; n < 1000000; n++) assert(*blocks[n] == n), free(blocks[n]);
}

static void a_short_read_past_the_end(void) {
    char* block = malloc(32);
    (void)((volatile char*)block)[40];
    free(block);
}

static void on_fault(int number) { _exit(number == SIGSEGV ? 0 : 1); }

static void its_own_handler(void) {
    assert(signal(SIGSEGV, on_fault) == SIG_DFL && signal(SIGSEGV, on_fault) == on_fault);
    *(volatile int*)8 = 1;
}

static char* mapped(void* at, int flags) { return mmap(at, 8192, 3, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0); }

static void an_unmapped_address_again(void) {
    char* first = mapped(NULL, 0);
    assert(munmap(first, 8192) == 0 && mapped(first, MAP_FIXED_NOREPLACE) == first && first[0] == 0);
}

// First `before` is done to a block of `size`, and then the `access` at `offset`.
static void misuse(const char* before, const char* access, long offset, size_t size) {
    volatile char* block = strcmp(before, "unmap") ? malloc(size) : mapped(NULL, 0);
    if (!strcmp(before, "free")) free((char*)block);
    if (!strcmp(before, "grow")) assert(realloc((char*)block, size + 1));
    if (!strcmp(before, "unmap")) munmap((char*)block, 8192), mapped(NULL, 0);
    if (!strcmp(before, "peek")) (void)block[offset];
    if (!strcmp(access, "read")) (void)block[offset];
    if (!strcmp(access, "write")) block[offset] = 1;
    if (!strcmp(access, "free")) free((char*)block + offset);
    assert(write(1, "survived", 8) == 8);
}

// As before Linux 6.13, madvise refuses the guard advices.
static void without_guard_regions(char** command) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 102, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    execvp(command[0], command);
    abort();
}

#define IF_NAMED(function) if (!strcmp(arguments[1], #function)) return function(), 0

int main(int count, char** arguments) {
    if (!strcmp(arguments[1], "old-kernel")) without_guard_regions(arguments + 2);
    IF_NAMED(edges);
    IF_NAMED(threads_and_forks);
    IF_NAMED(a_million_blocks);
    IF_NAMED(a_short_read_past_the_end);
    IF_NAMED(its_own_handler);
    IF_NAMED(an_unmapped_address_again);
    assert(count == 5);
    misuse(arguments[1], arguments[2], atol(arguments[3]), atol(arguments[4]));
}
