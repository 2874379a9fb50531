#include "dynamic_symbols.h"

#include <sys/mman.h>
#include <unistd.h>

#define OLD_VERSION 0x8000

// With `address`, the segment must hold it.
static const ElfW(Phdr)* segment_of(const struct dl_phdr_info* library, ElfW(Word) type, uintptr_t address) {
    for (const ElfW(Phdr)* each = library->dlpi_phdr; each < library->dlpi_phdr + library->dlpi_phnum; each++) {
        bool holds_it = address - (library->dlpi_addr + each->p_vaddr) < each->p_memsz;
        if (each->p_type == type && (!address || holds_it)) return each;
    }
    return NULL;
}

static uintptr_t value_of(const struct dl_phdr_info* library, long tag) {
    const ElfW(Phdr)* dynamic = segment_of(library, PT_DYNAMIC, 0);
    if (!dynamic) return 0;
    const ElfW(Dyn)* entry = (void*)(library->dlpi_addr + dynamic->p_vaddr);
    while (entry->d_tag && entry->d_tag != tag) entry++;
    return entry->d_tag ? entry->d_un.d_val : 0;
}

// NULL if it has none. glibc's loader has made the entry an address, and musl's leaves it an offset.
static void* table_of(const struct dl_phdr_info* library, long tag) {
    uintptr_t value = value_of(library, tag);
    return (void*)(value && value < library->dlpi_addr ? library->dlpi_addr + value : value);
}

// Not strcmp, which a sanitizer replaces with one that may not be ready yet.
static bool is_named(const char* text, const char* name) {
    while (*name && *text == *name) text++, name++;
    return *text == *name;
}

// The index of the first definition after the one at `after`, or 0. A name has one for each of its versions.
static uint32_t find(const struct dl_phdr_info* library, const char* name, uint32_t after) {
    const uint32_t* header = table_of(library, DT_GNU_HASH);
    const ElfW(Sym)* symbols = table_of(library, DT_SYMTAB);
    const char* names = table_of(library, DT_STRTAB);
    if (!header || !symbols || !names) return 0;
    // The header has the count of buckets, the first hashed symbol, and the size of a filter that follows it.
    const uint32_t *buckets = header + 4 + header[2] * sizeof(void*) / 4, *chain = buckets + header[0] - header[1];
    uint32_t hash = 5381;
    for (const char* letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
    for (uint32_t at = buckets[hash % header[0]]; at; at = chain[at] & 1 ? 0 : at + 1) {
        bool may_match = at > after && (chain[at] | 1) == (hash | 1) && symbols[at].st_shndx != SHN_UNDEF;
        if (may_match && is_named(names + symbols[at].st_name, name)) return at;
    }
    return 0;
}

const ElfW(Sym)* definition_in(const struct dl_phdr_info* library, const char* name) {
    const ElfW(Half)* versions = table_of(library, DT_VERSYM);
    uint32_t at = find(library, name, 0);
    while (at && versions && versions[at] & OLD_VERSION) at = find(library, name, at);
    return at ? (const ElfW(Sym)*)table_of(library, DT_SYMTAB) + at : NULL;
}

bool imports_any(const struct dl_phdr_info* library, const char* start) {
    const uint32_t *hashed = table_of(library, DT_GNU_HASH), *old_hashed = table_of(library, DT_HASH);
    const ElfW(Sym)* symbols = table_of(library, DT_SYMTAB);
    const char* names = table_of(library, DT_STRTAB);
    // The old table tells how many symbols there are, and the new one how many come before the definitions.
    uint32_t count = !symbols || !names ? 0 : old_hashed ? old_hashed[1] : hashed ? hashed[1] : 0;
    for (uint32_t at = 1; at < count; at++) {
        const char *letter = start, *name = names + symbols[at].st_name;
        while (*letter && *letter == *name) letter++, name++;
        if (!*letter && symbols[at].st_shndx == SHN_UNDEF) return true;
    }
    return false;
}

static void overwrite(const struct dl_phdr_info* library, ElfW(Addr)* word, uintptr_t value) {
    size_t page_size = (size_t)getpagesize();
    uintptr_t page = (uintptr_t)word & ~(page_size - 1);
    const ElfW(Phdr)* segment = segment_of(library, PT_LOAD, (uintptr_t)word);
    if (!segment) return;
    // The loader seals only the pages that end inside the RELRO segment.
    bool is_sealed = !(segment->p_flags & PF_W) || segment_of(library, PT_GNU_RELRO, page + page_size - 1);
    int protection = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (is_sealed && mprotect((void*)page, page_size, protection | PROT_WRITE) != 0) return;
    *word = value;
    if (is_sealed) mprotect((void*)page, page_size, protection);
}

void redirect_definition(const struct dl_phdr_info* library, const struct replacement* replacement) {
    ElfW(Sym)* symbols = table_of(library, DT_SYMTAB);
    for (uint32_t at = 0; (at = find(library, replacement->name, at));) {
        overwrite(library, &symbols[at].st_value, replacement->address - library->dlpi_addr);
    }
}

static void redirect_in(const struct dl_phdr_info* library, const struct replacement* replacement, long tag,
                        long size) {
    const ElfW(Sym)* symbols = table_of(library, DT_SYMTAB);
    const char* names = table_of(library, DT_STRTAB);
    const ElfW(Rela)* relocations = table_of(library, tag);
    // The relative ones come first. They name no symbol, and a large library has a million of them.
    size_t first = tag == DT_RELA ? value_of(library, DT_RELACOUNT) : 0;
    size_t count = relocations ? value_of(library, size) / sizeof *relocations : 0;
    for (size_t at = first; at < count; at++) {
        const ElfW(Sym)* symbol = &symbols[ELF64_R_SYM(relocations[at].r_info)];
        bool is_import = symbol->st_shndx == SHN_UNDEF && !relocations[at].r_addend;
        if (is_import && is_named(names + symbol->st_name, replacement->name)) {
            overwrite(library, (void*)(library->dlpi_addr + relocations[at].r_offset), replacement->address);
        }
    }
}

void redirect_calls(const struct dl_phdr_info* library, const struct replacement* replacement) {
    redirect_in(library, replacement, DT_RELA, DT_RELASZ);
    redirect_in(library, replacement, DT_JMPREL, DT_PLTRELSZ);
}
