// Reads and changes the dynamic symbols of loaded libraries. Each of segdbg's libraries is built with this.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct replacement {
    const char* name;
    uintptr_t address;
};

// The version of the function that a program linked today would get, or NULL.
const ElfW(Sym)* definition_in(const struct dl_phdr_info* library, const char* name);
// Whether the library uses a symbol of another's whose name has this text at its start.
bool imports_any(const struct dl_phdr_info* library, const char* start);
// Whoever looks the function up in this library from now on gets the replacement.
void redirect_definition(const struct dl_phdr_info* library, const struct replacement* replacement);
// This library's own calls of the function go to the replacement.
void redirect_calls(const struct dl_phdr_info* library, const struct replacement* replacement);
