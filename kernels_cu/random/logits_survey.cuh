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
    // Of the logits as given.
    Rank raw_peak;
    // The sweep adds to the rest. `total` holds if rules.weighs_all().
    u32 candidate_count;
    u64 total, raw_total, sure_mass;
    // The packed winner by the Gumbel method, among the sure tokens, or among all if rules.cuts_nothing().
    u64 leader;
};
static_assert(sizeof(Survey) <= 160, "Python allocates 160 bytes for each");

// surveys[rows], and the candidates' ranks[rows][room] and tokens[rows][room].
#define SURVEY_PARAMETERS Survey* surveys, Rank* candidate_ranks, u32* candidate_tokens, i64 room
#define SURVEY_ARGUMENTS surveys, candidate_ranks, candidate_tokens, room

// A row's candidates. Tiles are in any order, but each one's tokens stand together. What the survey says of them is
// read where it is needed, which spares registers.
struct Candidates {
    const Survey* survey = nullptr;
    const Rank* ranks = nullptr;
    const u32* tokens = nullptr;
    // The guess's, or INF_RANK if the list is of no use.
    Rank floor = INF_RANK;

    Candidates() = default;

    DEVICE Candidates(i64 row, SURVEY_PARAMETERS)
        : survey(surveys + row), ranks(candidate_ranks + row * room), tokens(candidate_tokens + row * room) {
        if (SURVEYED && count() <= room) floor = survey->guess.floor;
    }

    DEVICE u32 count() const { return survey->candidate_count; }
    DEVICE bool exist() const { return SURVEYED && floor < INF_RANK; }
    DEVICE void give_up() { floor = INF_RANK; }
    // Whether every token from `low` up is listed or sure.
    DEVICE bool has_all_from(Rank low) const { return SURVEYED && floor <= low; }
};
