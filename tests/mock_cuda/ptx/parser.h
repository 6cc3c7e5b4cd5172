// From the PTX that NVRTC writes to a Module. It trusts that the text is valid.
#pragma once
#include "tokens.h"

// The variables that a module declares outside its kernels.
struct ModuleVariables {
    std::map<string, u64> global_addresses;
    std::map<string, Variable> shared;
};

class KernelParser {
public:
    KernelParser(Tokens& tokens, const ModuleVariables& outer, Kernel& kernel)
        : tokens(tokens), outer(outer), kernel(kernel) {}

    // From after the kernel's name to its closing brace.
    void parse() {
        name_special_registers();
        parse_header();
        do parse_statement();
        while (scopes.size() > 1);
        for (const auto& [place, label] : branches) kernel.code[place].target = labels.at(label);
    }

private:
    Tokens& tokens;
    const ModuleVariables& outer;
    Kernel& kernel;
    // Registers by name, for each open brace.
    vector<std::map<string, int>> scopes{1};
    // Parameters and shared and local variables, each within its own memory.
    std::map<string, u64> offsets;
    // Places in the code.
    std::map<string, int> labels;
    std::map<int, string> branches;

    void name_special_registers() {
        scopes[0] = {{"_", DISCARDED}, {"%clock64", CLOCK}};
        const std::map<string, int> vectors = {{"%tid", TID}, {"%ntid", NTID}, {"%ctaid", CTAID}, {"%nctaid", NCTAID}};
        for (const auto& [name, first] : vectors)
            for (int axis = 0; axis < 3; ++axis) scopes[0][name + "." + "xyz"[axis]] = first + axis;
    }

    void parse_header() {
        while (tokens.peek() != "{") {
            const string& token = tokens.take();
            if (token == ".maxntid") kernel.most_threads = number_in(tokens.take());
            if (token == ".param") {
                const Variable parameter(tokens);
                const int offset = parameter.append_to(kernel.parameter_bytes);
                offsets[parameter.name] = offset;
                kernel.parameters.push_back({offset, parameter.size()});
            }
        }
    }

    void parse_statement() {
        const string& first = tokens.take();
        if (first == "{") {
            scopes.emplace_back();
        } else if (first == "}") {
            scopes.pop_back();
        } else if (first.starts_with(".reg")) {
            parse_registers();
        } else if (first == ".shared" || first == ".local") {
            const Variable variable(tokens);
            offsets[variable.name] = variable.append_to(first == ".local" ? kernel.local_bytes : kernel.shared_bytes);
            tokens.skip_past(";");
        } else if (first[0] == '.') {
            tokens.skip_past(";");
        } else if (tokens.accept(":")) {
            labels[first] = kernel.code.size();
        } else {
            parse_instruction(first);
        }
    }

    // Such as `.b32 low, high;`, or `.b32 %r<9>;` for %r0 to %r8.
    void parse_registers() {
        while (tokens.peek()[0] == '.') tokens.take();
        do {
            const string& name = tokens.take();
            if (tokens.accept("<")) {
                const int count = number_in(tokens.take());
                for (int k = 0; k < count; ++k) scopes.back()[name + std::to_string(k)] = kernel.registers++;
                tokens.skip_past(">");
            } else {
                scopes.back()[name] = kernel.registers++;
            }
        } while (tokens.take() == ",");
    }

    void parse_instruction(const string& first) {
        Instruction instruction;
        instruction.name = first;
        if (first == "@") {
            instruction.inverts_guard = tokens.accept("!");
            instruction.guard = register_of(tokens.take());
            instruction.name = tokens.take();
        }
        if (instruction.name == "bra" || instruction.name == "bra.uni") branches[kernel.code.size()] = tokens.take();
        const string unknown = parse_operands(instruction);
        if (unknown.empty()) {
            decode(instruction);
        } else {
            instruction.name += unknown;
            instruction.execute = unsupported;
        }
        kernel.code.push_back(instruction);
    }

    // Returns the tokens that it does not know.
    string parse_operands(Instruction& instruction) {
        string unknown;
        int depth = 0;
        instruction.operands.emplace_back();
        while (!tokens.accept(";")) {
            const string& token = tokens.take();
            if (token == "{" || token == "[") {
                ++depth;
            } else if (token == "}" || token == "]") {
                --depth;
            } else if (token == ",") {
                if (!depth) instruction.operands.emplace_back();
            } else if (token == "+" && depth) {
                instruction.offset = number_in(tokens.take());
            } else if (token == "|") {
                instruction.second_result = register_of(tokens.take());
            } else if (token == "!") {
                instruction.inverts_operand = true;
            } else if (const int found = register_of(token); found != NO_REGISTER) {
                instruction.operands.back().push_back(found);
            } else {
                unknown += " " + token;
            }
        }
        return unknown;
    }

    int constant(u64 value) {
        if (!kernel.constants.count(value)) kernel.constants[value] = kernel.registers++;
        return kernel.constants[value];
    }

    int register_of(const string& token) {
        for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
            if (const auto found = scope->find(token); found != scope->end()) return found->second;
        if (is_number(token)) return constant(number_in(token));
        if (token == "WARP_SZ") return constant(WARP);
        // A module's shared variable takes room only in the kernels that use it.
        if (!offsets.count(token) && outer.shared.count(token)) {
            const Variable& variable = outer.shared.at(token);
            if (!variable.count) return kernel.dynamic_shared_registers.emplace_back(kernel.registers++);
            offsets[token] = variable.append_to(kernel.shared_bytes);
        }
        if (offsets.count(token)) return constant(offsets[token]);
        return outer.global_addresses.count(token) ? constant(outer.global_addresses.at(token)) : NO_REGISTER;
    }
};

// Gives a variable its memory and its initial values, and returns its address.
static u64 define_global(Tokens& tokens, const Variable& variable, int device) {
    char* memory = reserve(std::max(variable.size(), 1), device);
    memset(memory, 0, variable.size());
    for (int filled = 0; !tokens.accept(";");) {
        const string& token = tokens.take();
        if (is_number(token) && filled < variable.count) {
            const u64 value = number_in(token);
            memcpy(memory + variable.item_size * filled++, &value, variable.item_size);
        }
    }
    return (u64)memory;
}

// Calls are unsupported, so a function's body is never needed.
static void skip_function(Tokens& tokens) {
    while (tokens.peek() != ";" && tokens.peek() != "{") tokens.take();
    int depth = 0;
    do {
        const string& token = tokens.take();
        depth += (token == "{") - (token == "}");
    } while (depth);
}

static Module parse(const char* text, int device) {
    Tokens tokens(text);
    Module module;
    ModuleVariables variables;
    while (!tokens.at_end()) {
        const string& token = tokens.take();
        if (token == ".global" || token == ".const") {
            const Variable variable(tokens);
            variables.global_addresses[variable.name] = define_global(tokens, variable, device);
        } else if (token == ".shared") {
            const Variable variable(tokens);
            variables.shared.emplace(variable.name, variable);
        } else if (token == ".func") {
            skip_function(tokens);
        } else if (token == ".entry") {
            const string& name = tokens.take();
            Kernel& kernel = module.kernels[name];
            kernel.name = name;
            kernel.device = device;
            KernelParser(tokens, variables, kernel).parse();
        }
    }
    return module;
}
