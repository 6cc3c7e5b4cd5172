// The text of a module as words and single signs, and the declarations among them.
#pragma once
#include "instruction_set.h"

static bool is_number(const string& token) { return isdigit(token[0]) || token[0] == '-'; }

// A float is written as its bits, after 0f or 0d.
static u64 number_in(const string& token) {
    const bool is_float = token.size() > 2 && token[0] == '0' && strchr("fFdD", token[1]);
    return is_float ? strtoull(&token[2], nullptr, 16) : strtoull(token.c_str(), nullptr, 0);
}

class Tokens {
public:
    explicit Tokens(const char* text) {
        const auto is_in_word = [](char c) { return isalnum(c) || (c && strchr("_.%$", c)); };
        while (*text) {
            if (isspace(*text)) {
                ++text;
            } else if (!strncmp(text, "//", 2)) {
                text += strcspn(text, "\n");
            } else if (!strncmp(text, "/*", 2)) {
                text = strstr(text, "*/") + 2;
            } else {
                const char* start = text++;
                if (is_in_word(*start) || (*start == '-' && isdigit(*text)))
                    while (is_in_word(*text)) ++text;
                tokens.emplace_back(start, text);
            }
        }
    }

    bool at_end() const { return next == tokens.size(); }
    const string& peek() const { return tokens.at(next); }
    const string& take() { return tokens.at(next++); }

    // Takes the next token only if it is this one.
    bool accept(const char* token) {
        if (peek() != token) return false;
        ++next;
        return true;
    }

    void skip_past(const char* token) {
        while (take() != token) continue;
    }

private:
    vector<string> tokens;
    size_t next = 0;
};

// Such as `.align 16 .b8 name[64]`. An array of no stated length has a count of 0.
struct Variable {
    string name;
    int alignment = 0, item_size = 0, count = 1;

    explicit Variable(Tokens& tokens) {
        while (tokens.peek()[0] == '.') {
            const string& directive = tokens.take();
            if (directive == ".align") alignment = number_in(tokens.take());
            else if (const auto type = type_named(directive.substr(1))) item_size = type->bits / 8;
        }
        name = tokens.take();
        if (!alignment) alignment = item_size;
        if (tokens.accept("[")) {
            count = tokens.peek() == "]" ? 0 : number_in(tokens.take());
            tokens.skip_past("]");
        }
    }

    int size() const { return item_size * count; }

    // Gives it room at the end of a memory of `bytes` bytes, and returns its offset.
    int append_to(int& bytes) const {
        const int offset = round_up(bytes, alignment);
        bytes = offset + size();
        return offset;
    }
};
