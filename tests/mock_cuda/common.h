// Types, settings and errors that every part uses.
#pragma once
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

using std::string;
using std::vector;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

// An environment variable of README.md's table.
static int setting(const char* name, int usual) {
    const char* value = getenv(name);
    return value ? atoi(value) : usual;
}

// Ends the parsing of a module, or a launch. The caller of CUDA then gets an error.
[[noreturn]] static void fail(const string& reason) { throw std::runtime_error(reason); }

static u64 round_up(u64 size, u64 multiple) { return (size + multiple - 1) / multiple * multiple; }
