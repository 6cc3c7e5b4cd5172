// Every instruction that the mock knows. To add one, write its formula and give it a line in a table here.
#pragma once
#include <optional>
#include <sstream>

#include "collectives.h"
#include "conversions.h"
#include "floats.h"
#include "integers.h"
#include "movement.h"

struct Meaning {
    Execute execute;
    Flow flow;

    Meaning(Execute execute, Flow flow = Flow::NEXT) : execute(execute), flow(flow) {}
};
using Table = std::map<string, Meaning>;

// By whole name, for those whose types or modifiers are their own.
static const Table SPECIAL = {
    {"max.u16x2", {lanewise<integer::greatest_halves>}},
    {"min.u16x2", {lanewise<integer::least_halves>}},
    {"dp2a.lo.u32.u32", {lanewise<integer::add_products>}},
    {"prefetch.global.L2", {movement::prefetch}},
    {"cvt.rn.bf16x2.f32", {lanewise<conversion::to_bfloat16_pair>}},
    {"cvt.rn.satfinite.e4m3x2.f32", {lanewise<conversion::to_e4m3_pair>}},
    {"cvt.rn.f16x2.e4m3x2", {lanewise<conversion::from_e4m3_pair>}},
};

// The other tables are by opcode.
static const Table ON_ANY_TYPE = {
    {"mov", {movement::move}},
    {"selp", {lanewise<movement::select>}},
    {"ld", {movement::load}},
    {"st", {movement::store}},
    {"cvta", {movement::convert_address}},
    {"membar", {movement::fence}},
    {"shfl", {collective::shuffle, Flow::COLLECTIVE}},
    {"vote", {collective::vote, Flow::COLLECTIVE}},
    {"bra", {nullptr, Flow::BRANCH}},
    {"ret", {nullptr, Flow::RETURN}},
    {"exit", {nullptr, Flow::RETURN}},
    {"bar", {nullptr, Flow::BARRIER}},
};

static const Table ON_INTEGERS = {
    {"add", {lanewise<integer::add>}},
    {"sub", {lanewise<integer::subtract>}},
    {"mul", {lanewise<integer::multiply>}},
    {"mad", {lanewise<integer::multiply_add>}},
    {"div", {lanewise<integer::divide>}},
    {"rem", {lanewise<integer::remainder>}},
    {"neg", {lanewise<integer::negate>}},
    {"abs", {lanewise<integer::absolute>}},
    {"min", {lanewise<integer::least>}},
    {"max", {lanewise<integer::greatest>}},
    {"and", {lanewise<integer::both>}},
    {"or", {lanewise<integer::either>}},
    {"xor", {lanewise<integer::differing>}},
    {"not", {lanewise<integer::inverse>}},
    {"shl", {lanewise<integer::shift_left>}},
    {"shr", {lanewise<integer::shift_right>}},
    {"shf", {lanewise<integer::funnel_shift>}},
    {"bfi", {lanewise<integer::insert_field>}},
    {"bfe", {lanewise<integer::extract_field>}},
    {"bfind", {lanewise<integer::find_highest_bit>}},
    {"brev", {lanewise<integer::reverse_bits>}},
    {"clz", {lanewise<integer::leading_zeros>}},
    {"popc", {lanewise<integer::count_ones>}},
    {"prmt", {lanewise<integer::permute_bytes>}},
    {"setp", {lanewise<integer::compare>}},
    {"atom", {movement::atomic}},
};

template <class Real>
static Table on_floats() {
    return {
        {"add", {lanewise<real::of_two<Real, real::add>>}},
        {"sub", {lanewise<real::of_two<Real, real::subtract>>}},
        {"mul", {lanewise<real::of_two<Real, real::multiply>>}},
        {"div", {lanewise<real::of_two<Real, real::divide>>}},
        {"min", {lanewise<real::of_two<Real, real::least>>}},
        {"max", {lanewise<real::of_two<Real, real::greatest>>}},
        {"copysign", {lanewise<real::of_two<Real, real::copy_sign>>}},
        {"fma", {lanewise<real::multiply_add<Real>>}},
        {"mad", {lanewise<real::multiply_add<Real>>}},
        {"abs", {lanewise<real::of_one<Real, real::absolute>>}},
        {"neg", {lanewise<real::of_one<Real, real::negate>>}},
        {"sqrt", {lanewise<real::of_one<Real, real::root>>}},
        {"ex2", {lanewise<real::of_one<Real, real::exp2>>}},
        {"lg2", {lanewise<real::of_one<Real, real::log2>>}},
        {"rcp", {lanewise<real::estimate<Real, real::reciprocal>>}},
        {"rsqrt", {lanewise<real::estimate<Real, real::reciprocal_root>>}},
        {"setp", {lanewise<real::compare>}},
    };
}

static const Table ON_FLOAT32 = on_floats<float>(), ON_FLOAT64 = on_floats<double>();
static const Table ON_16_BIT_FLOATS = {{"setp", {lanewise<real::compare>}}};

// A `u` at the end of a name adds UNORDERED. The last four are the names for unsigned integers.
static const std::map<string, int> COMPARISONS = {
    {"lt", LESS}, {"le", LESS | EQUAL}, {"eq", EQUAL}, {"ne", LESS | GREATER}, {"ge", GREATER | EQUAL}, {"gt", GREATER},
    {"num", LESS | EQUAL | GREATER}, {"nan", UNORDERED},
    {"lo", LESS}, {"ls", LESS | EQUAL}, {"hs", GREATER | EQUAL}, {"hi", GREATER},
};

static int comparison_named(const string& name) {
    const bool or_unordered = name.ends_with('u');
    const auto found = COMPARISONS.find(name.substr(0, name.size() - or_unordered));
    return found == COMPARISONS.end() ? 0 : found->second | (or_unordered ? UNORDERED : 0);
}

static std::optional<Type> type_named(const string& name) {
    static const std::map<char, Type::Kind> KINDS = {
        {'b', Type::BITS}, {'u', Type::UNSIGNED}, {'s', Type::SIGNED}, {'f', Type::FLOAT}};
    if (name == "pred") return Type{Type::PREDICATE, 1};
    if (name == "bf16") return Type{Type::BFLOAT, 16};
    const bool ends_in_digits = name.size() > 1 && name.find_first_not_of("0123456789", 1) == name.npos;
    if (!ends_in_digits || !KINDS.count(name[0])) return {};
    return Type{KINDS.at(name[0]), atoi(&name[1])};
}

// Adds one part of an instruction's name to its form. False if the part is unknown.
static bool add_part(Form& form, const string& opcode, const string& part) {
    if (const auto type = type_named(part)) {
        (form.type.kind == Type::NONE ? form.type : form.source_type) = *type;
        return true;
    }
    if (opcode == "setp" && comparison_named(part)) {
        form.true_for = comparison_named(part);
        return true;
    }
    form.modifiers |= modifier_bit(part);
    return modifier_bit(part) || std::ranges::count(IGNORED_MODIFIERS, part);
}

static Meaning meaning_of(const string& opcode, Form form) {
    if (ON_ANY_TYPE.count(opcode)) return ON_ANY_TYPE.at(opcode);
    if (opcode == "cvt" && form.type.is_real()) return lanewise<conversion::to_real>;
    if (opcode == "cvt" && form.source_type.is_real()) return lanewise<conversion::to_integer>;
    if (form.has("sat")) return unsupported;
    if (opcode == "cvt") return lanewise<conversion::between_integers>;
    const Table& table = !form.type.is_real()   ? ON_INTEGERS
                         : form.type.bits == 32 ? ON_FLOAT32
                         : form.type.bits == 64 ? ON_FLOAT64
                                                : ON_16_BIT_FLOATS;
    return table.count(opcode) ? table.at(opcode) : unsupported;
}

// Works out from its name what an instruction does. One that is unknown is an error only if it runs.
static void decode(Instruction& instruction) {
    std::istringstream parts(instruction.name);
    string opcode, part;
    std::getline(parts, opcode, '.');
    Form& form = instruction.form;
    bool is_known = true;
    while (std::getline(parts, part, '.')) is_known &= add_part(form, opcode, part);

    Meaning meaning = is_known ? meaning_of(opcode, form) : unsupported;
    if (SPECIAL.count(instruction.name)) meaning = SPECIAL.at(instruction.name);
    if (instruction.inverts_operand && meaning.flow != Flow::BARRIER) meaning = unsupported;
    instruction.execute = meaning.execute;
    instruction.flow = meaning.flow;
    if (form.has("rz")) instruction.rounding = FE_TOWARDZERO;
    if (form.has("rm")) instruction.rounding = FE_DOWNWARD;
    if (form.has("rp")) instruction.rounding = FE_UPWARD;
}
