// What logits_survey.cu finds out about a long row with the whole grid, so that the one block which finishes the row
// has little left to read. Defined by the caller: SURVEYED, 1 if those kernels have run.
#pragma once
#include "random/logits_rules.cuh"

// Where a row is thought to be cut. Tokens from `floor` up are candidates, which are listed. In a flat row they would
// be too many, so those from `sure` up are taken to be kept, and only added up. Either is INF_RANK if there are none.
struct Guess { Rank floor = INF_RANK, sure = INF_RANK; };

struct Survey {
    Rules rules;
    Guess guess;
    // The sweep skips a tile whose peak is lower.
    Rank sweep_floor;
    // The peak of the logits as given.
    Rank raw_peak;
    // The sweep adds to the rest. `total` holds if rules.weighs_all().
    u32 candidate_count;
    u64 total, raw_total, sure_mass;
    // The packed winner by the Gumbel method, among the sure tokens, or among all if rules.cuts_nothing().
    u64 leader;
};
constexpr int SURVEY_BYTES = 160;
static_assert(sizeof(Survey) <= SURVEY_BYTES, "as in plans/logits.py");

// Each row's part of `surveys` holds its Survey, then the ranks[room] and the tokens[room] of its candidates.
#define SURVEY_PARAMETERS u8* surveys, i64 room
#define SURVEY_ARGUMENTS surveys, room

DEVICE Survey* survey_of(i64 row, SURVEY_PARAMETERS) {
    return (Survey*)(surveys + row * (SURVEY_BYTES + room * (sizeof(Rank) + sizeof(u32))));
}

// A row's candidates. Tiles are in any order, but each one's tokens stand together. What the survey says of them is
// read where it is needed, which spares registers.
struct Candidates {
    Survey* survey = nullptr;
    u32 room = 0;
    // The guess's, or INF_RANK if the list is of no use.
    Rank floor = INF_RANK;

    DEVICE Rank* ranks() const { return (Rank*)((u8*)survey + SURVEY_BYTES); }
    DEVICE u32* tokens() const { return (u32*)(ranks() + room); }
    DEVICE u32 count() const { return survey->candidate_count; }

    // After the sweep.
    static DEVICE Candidates of(Survey* survey, u32 room) {
        return {survey, room, SURVEYED && survey->candidate_count <= room ? survey->guess.floor : INF_RANK};
    }

    DEVICE bool exist() const { return SURVEYED && floor < INF_RANK; }
    DEVICE void give_up() { floor = INF_RANK; }
    // Whether every token from `low` up is listed or sure.
    DEVICE bool has_all_from(Rank low) const { return SURVEYED && floor <= low; }
};
