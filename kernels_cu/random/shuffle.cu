// The first `draws` cards of a shuffled deck of `cards`, for each row: out[rows][draws]. Row r's cards are numbered
// from r * cards on.
//
// The shuffle is Fisher and Yates's: step i swaps places i and targets[i], a uniform integer in [i, cards). That FIXES
// BITS. It is unbiased, and has no ties to break. A thread can take a short row's steps in turn. Otherwise each card is
// traced back through the steps that moved it, all at once and with no deck in memory: they are O(log cards).
#include "random/laws.cuh"

KERNEL(BLOCK) draw_targets(i64* targets, i64 count, i64 draws, i64 cards, STREAM_PARAMETERS) {
    typedef Integers<i64, f64> Law;
    const Stream stream(STREAM_ARGUMENTS);
    for (const i64 run : thread_share(ceil_div(count, RUN))) {
        Run<i64, RUN> steps;
        i64 step = count == draws ? run * RUN : run * RUN % draws;
#pragma unroll
        for (int i = 0; i < RUN; ++i, step = step + 1 == draws ? 0 : step + 1) steps[i] = step;
        store(targets, run * RUN, count, Law::draw(stream, run * GROUPS, [&](int i) { return Law(steps[i], cards); }));
    }
}

// decks[rows][cards]. The first `draws` of each end as its result.
KERNEL(BLOCK) swap_in_turn(i64* decks, const i64* targets, i64 rows, i64 draws, i64 cards) {
    for (const i64 row : thread_share(rows)) {
        i64* const deck = decks + row * cards;
        const i64* const own = targets + row * draws;
        for (i64 place = 0; place < cards; ++place) deck[place] = row * cards + place;
        for (i64 step = 0; step < draws; ++step) {
            prefetch(deck + own[lesser(step + SHUFFLE_STEPS_AHEAD, draws - 1)]);
            const i64 target = own[step], card = deck[target];
            deck[target] = deck[step];
            deck[step] = card;
        }
    }
}

// A row's steps are chained by their target, in `draws` buckets. A link is a step plus 1, and `heads` starts at 0.
DEVICE i64 bucket_of(i64 target, i64 draws) { return target < draws ? target : (u64)target % (u64)draws; }
DEVICE i64 row_of(i64 item, i64 count, i64 draws) { return count == draws ? 0 : item / draws; }

KERNEL(BLOCK) chain_steps(u64* heads, u64* links, const i64* targets, i64 count, i64 draws) {
    for (const i64 item : thread_share(count)) {
        const i64 first = row_of(item, count, draws) * draws;
        links[item] = atomicExch(heads + first + bucket_of(targets[item], draws), (u64)(item - first + 1));
    }
}

// Step i takes the card that lies at its target. If an earlier step j had that target, the last such put there the card
// that lay at place j before it; and so on back, to a place that no step had touched.
KERNEL(BLOCK) trace_cards(i64* out, const u64* heads, const u64* links, const i64* targets, i64 count, i64 draws,
                          i64 cards) {
    for (const i64 item : thread_share(count)) {
        const i64 row = row_of(item, count, draws), first = row * draws;
        i64 place = targets[item];
        for (i64 before = item - first;;) {
            i64 last = -1;
            for (i64 step = heads[first + bucket_of(place, draws)] - 1; step >= 0; step = links[first + step] - 1)
                if (last < step && step < before && (cards == draws || targets[first + step] == place)) last = step;
            if (last < 0) break;
            place = before = last;
        }
        out[item] = row * cards + place;
    }
}
