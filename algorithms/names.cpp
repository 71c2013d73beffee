#include "algorithms/names.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <meshccl/error.hpp>
#include <span>

#include "topology/units.hpp"

namespace meshccl {
namespace {

// By enumerator: its name, then another spelling that is accepted.
using Spellings = std::array<std::string_view, 2>;

constexpr Spellings kAlgorithmNames[] = {{"auto"}, {"ring"}, {"tree"}, {"direct"}, {"packed"}};
constexpr Spellings kCollectiveNames[] = {
    {"allreduce"},      {"allgather"}, {"broadcast", "bcast"}, {"reduce"},  {"reduce-scatter"},
    {"gather"},         {"scatter"},   {"all-to-all"},         {"barrier"}, {"sendrecv", "send"},
    {"receive", "recv"}};
constexpr Spellings kTypeNames[] = {{"int8", "char"},
                                    {"uint8"},
                                    {"int32", "int"},
                                    {"uint32"},
                                    {"int64"},
                                    {"uint64"},
                                    {"half", "float16"},
                                    {"float", "float32"},
                                    {"double", "float64"},
                                    {"bfloat16", "bf16"},
                                    {"f8e4m3", "float8e4m3"},
                                    {"f8e5m2", "float8e5m2"},
                                    {"bool"},
                                    {"int16"},
                                    {"uint16"}};
constexpr Spellings kOpNames[] = {{"sum"},         {"prod"},          {"max"},
                                  {"min"},         {"avg"},           {"and", "bitand"},
                                  {"or", "bitor"}, {"xor", "bitxor"}, {"mulsum", "premulsum"}};

template <class Enum>
std::string_view spelling_of(std::span<const Spellings> names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index][0] : "unknown";
}

template <class Enum>
Enum parse_spelling(std::span<const Spellings> names, std::string_view text, const char* what,
                    std::size_t last_offered = SIZE_MAX) {
  const std::string plain = plain_spelling(text);
  std::string choices;
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (const std::string_view name : names[i]) {
      if (!name.empty() && plain_spelling(name) == plain) return static_cast<Enum>(i);
    }
    if (i <= last_offered) choices += fmt::format("{}{}", i == 0 ? "" : ", ", names[i][0]);
  }
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("\"{}\" is not {}; choose from {}", text, what, choices));
}

}  // namespace

std::string_view name_of(Algorithm algorithm) { return spelling_of(kAlgorithmNames, algorithm); }
std::string_view name_of(Collective collective) {
  return spelling_of(kCollectiveNames, collective);
}
std::string_view name_of(DataType type) { return spelling_of(kTypeNames, type); }
std::string_view name_of(ReduceOp op) { return spelling_of(kOpNames, op); }

Algorithm parse_algorithm(std::string_view text) {
  return parse_spelling<Algorithm>(kAlgorithmNames, text, "an algorithm");
}
Collective parse_collective(std::string_view text) {
  return parse_collective_offering(text, Collective::Receive);
}
Collective parse_collective_offering(std::string_view text, Collective last) {
  return parse_spelling<Collective>(kCollectiveNames, text, "a collective",
                                    static_cast<std::size_t>(last));
}
DataType parse_data_type(std::string_view text) {
  const std::string plain = plain_spelling(text);
  const bool is_fp = plain == "fp16" || plain == "fp32" || plain == "fp64" || plain == "fp8e4m3" ||
                     plain == "fp8e5m2";
  return parse_spelling<DataType>(kTypeNames, is_fp ? "float" + plain.substr(2) : text, "a type");
}
ReduceOp parse_reduce_op(std::string_view text) {
  return parse_spelling<ReduceOp>(kOpNames, text, "an operator");
}

int blocks_in_size(Collective collective, int members) {
  using enum Collective;
  const bool per_member = collective == AllGather || collective == ReduceScatter ||
                          collective == Gather || collective == Scatter || collective == AllToAll;
  return per_member ? members : 1;
}

double bus_factor(Collective collective, int members) {
  const double others = (members - 1.0) / members;
  if (collective == Collective::AllReduce) return 2 * others;
  return blocks_in_size(collective, 2) == 2 ? others : 1.0;
}

}  // namespace meshccl
