// When the process ends, appends to the file MOCK_SUMMARY how much of its PTX ran, and which calls it made.
#pragma once
#include <fstream>

#include "kernels.h"

static void write_summary(const char* path) {
    u64 kernels = 0, instructions = 0, reached = 0;
    std::set<string> forms;
    for (const Module* module : modules) {
        for (const auto& [name, kernel] : module->kernels) {
            ++kernels;
            instructions += kernel.code.size();
            for (const Instruction& instruction : kernel.code) {
                reached += instruction.has_run;
                if (instruction.has_run) forms.insert(instruction.name);
            }
        }
    }
    std::ofstream file(path, std::ios::app);
    file << "modules " << modules.size() << " kernels " << kernels << " launches " << launches << " warp-instructions "
         << warp_instructions << " static " << instructions << " reached " << reached << " forms " << forms.size()
         << "\ncalls " << calls_made.size() << ":";
    for (const string& call : calls_made) file << " " << call;
    file << "\n";
}

// It is defined last, and so is destroyed while all that it reads still exists.
static struct SummaryAtExit {
    ~SummaryAtExit() {
        if (const char* path = getenv("MOCK_SUMMARY")) write_summary(path);
    }
} summary_at_exit;
