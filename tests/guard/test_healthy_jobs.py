"""Jobs that do something unusual but right, and that the guard must leave as they are."""

import os
import subprocess
import sys

from tests.harness import SEGDBG, SLOWDOWN


def compiled(segdbg, source, name, *flags):
    output = segdbg.folder / name
    subprocess.run(["gcc", segdbg.script(source, f"{name}.c"), "-w", "-pthread", "-o", output, *flags], check=True)
    return output


def printed(segdbg, *command, **options):
    """What the job prints under the guard, where it must end well and in silence."""
    process = segdbg.start(SEGDBG, "run", "--guard", "--", *command, **options)
    output, errors = process.communicate(timeout=60 * SLOWDOWN)
    assert (process.returncode, errors, segdbg.reports()) == (0, "", [])
    return output


def test_free_from_a_handle_of_glibc_takes_the_guards_blocks(segdbg, job):
    command = job("""
        libc = ctypes.CDLL("libc.so.6")
        libc.strdup.restype = libc.realloc.restype = ctypes.c_void_p
        text = libc.realloc(ctypes.c_void_p(libc.strdup(b"kept")), 100)
        print(ctypes.string_at(text).decode())
        libc.free(ctypes.c_void_p(text))
    """)
    assert printed(segdbg, *command) == "kept\n"


def test_blocks_from_a_handle_of_glibc_are_guarded(segdbg, job):
    command = job("""
        libc = ctypes.CDLL("libc.so.6")
        libc.malloc.restype = ctypes.c_void_p
        block = ctypes.c_void_p(libc.malloc(64))
        libc.free(block)
        ctypes.string_at(block, 8)
    """)
    error = segdbg.crash(*command, options=["--guard"])["memory_error"]
    assert (error["kind"], error["size"]) == ("use-after-free", 64)


def test_a_library_with_deep_binding_shares_the_allocator(segdbg, job):
    source = "void free(void*); char* strdup(const char*); int work(char* text) { free(strdup(text)); return 7; }"
    library = compiled(segdbg, source, "libdeep.so", "-shared", "-fPIC", "-fno-builtin")
    command = job(f"print(ctypes.CDLL({str(library)!r}, os.RTLD_DEEPBIND).work(b'text'))")
    assert printed(segdbg, *command) == "7\n"


def test_a_child_of_vfork_leaves_its_parents_handler(segdbg):
    source = """
        #include <signal.h>
        #include <sys/mman.h>
        #include <unistd.h>
        char* page;
        void recover(int number) { mprotect(page, 1, PROT_WRITE); write(1, "handled", 7); }
        int main(void) {
            signal(SIGSEGV, recover);
            if (vfork() == 0) { signal(SIGSEGV, SIG_DFL); _exit(0); }
            page = mmap(0, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            *page = 1;
        }
    """
    assert printed(segdbg, compiled(segdbg, source, "program")) == "handled"


def test_a_block_may_be_freed_while_it_is_locked(segdbg):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        int main(void) {
            char* locked = malloc(20000);
            int result = mlock(locked, 20000);
            free(locked);
            for (int count = 0; count < 20; count++) free(malloc(1 << 30));  // ends its quarantine
            char* again = malloc(20000);
            again[0] = 1;
            printf("%d %d", result, again == locked);
        }
    """
    assert printed(segdbg, compiled(segdbg, source, "program")) == "0 1"


def test_fork_handlers_from_before_the_guards_start_may_allocate(segdbg):
    source = """
        #include <pthread.h>
        #include <stdlib.h>
        int calls;
        void* allocate(void* unused) { free(malloc(10)); calls++; }
        pthread_t worker;
        void wait_for_worker(void) { pthread_create(&worker, 0, allocate, 0); pthread_join(worker, 0); }
        __attribute__((constructor)) void start(void) { pthread_atfork(wait_for_worker, allocate, allocate); }
    """
    library = compiled(segdbg, source, "libearly.so", "-shared", "-fPIC")
    source = """
        #include <stdio.h>
        #include <unistd.h>
        #include <sys/wait.h>
        extern int calls;
        int main(void) { if (fork()) wait(0); printf("%d", calls); }
    """
    assert printed(segdbg, compiled(segdbg, source, "program", library)) == "22"


def test_fork_beside_a_thread_that_allocates_under_stdios_lock(segdbg):
    source = """
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <semaphore.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        sem_t flushing, forking;
        ssize_t sink(void* unused, const char* data, size_t size) {
            sem_post(&flushing);
            sem_wait(&forking);
            for (int count = 0; count < 5000; count++) free(malloc(1));
            return size;
        }
        void* flush_all(void* unused) { fflush(0); }
        void before_fork(void) { sem_post(&forking); }
        int main(void) {
            pthread_t thread;
            fputs("text", fopencookie(0, "w", (cookie_io_functions_t){.write = sink}));
            pthread_atfork(before_fork, 0, 0);
            pthread_create(&thread, 0, flush_all, 0);
            sem_wait(&flushing);
            if (fork()) printf("forked");
        }
    """
    assert printed(segdbg, compiled(segdbg, source, "program")) == "forked"


def test_the_guard_leaves_a_job_the_address_space_that_it_limits_itself_to(segdbg, job):
    command = job("""
        import mmap, resource
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        for _ in range(100):
            bytes(100 << 20), mmap.mmap(-1, 100 << 20).close()
        print(len(mmap.mmap(-1, 1 << 30)))
    """)
    assert printed(segdbg, *command) == f"{1 << 30}\n"


def test_zeros_that_are_left_to_glibc_take_no_memory(segdbg, job):
    command = job("""
        zeros = bytes(1 << 30)
        print(open("/proc/self/statm").read().split()[1])
    """)
    pages = printed(segdbg, "sh", "-c", 'ulimit -v 4000000; exec "$@"', "sh", *command)
    assert int(pages) * os.sysconf("SC_PAGE_SIZE") < 1 << 29


def test_large_blocks_may_be_left_to_an_allocator_that_stands_in_for_glibc(segdbg):
    source = """
        static _Alignas(16) char heap[1 << 20];
        void* __libc_memalign(long alignment, long size) { return heap; }
        void __libc_free(void* address) {}
        long malloc_usable_size(void* address) { return sizeof heap; }
    """
    library = compiled(segdbg, source, "libother.so", "-shared", "-fPIC")
    source = """
        #include <malloc.h>
        int main(void) {
            char* block = 0;
            for (int size = 50000; size < 50100 && malloc_usable_size(block) < 1 << 20; size++) {
                block = realloc(block, size);
            }
            printf("%zu", malloc_usable_size(block));
            free(block);
        }
    """
    program = compiled(segdbg, source, "program", "-Wl,--no-as-needed", library)
    assert printed(segdbg, program) == str(1 << 20)


def test_advice_knows_the_settings_that_choose_pythons_allocator(segdbg):
    def gap(*options, env=None):
        command = [sys.executable, *options, "-c", "import ctypes; ctypes.string_at(1 << 40, 2)"]
        segdbg("run", "--guard-all", "--", *command, env=env)
        return next(gap for gap in segdbg.reports()[-1]["gaps"] if gap["what"] == "the guard saw no misuse")

    assert gap("-X", "dev")["remedy"].startswith("Leave out -X dev")
    assert "Python's own objects" not in gap(env={"PYTHONMALLOC": "malloc"})["why"]
