// The names that users type and read. Parsers ignore case, '-' and '_', and throw an Error that
// lists the choices.
#pragma once

#include <string_view>

#include "algorithms/program.hpp"

namespace meshccl {

std::string_view name_of(Algorithm algorithm);
std::string_view name_of(Collective collective);
std::string_view name_of(DataType type);
std::string_view name_of(ReduceOp op);

Algorithm parse_algorithm(std::string_view text);
Collective parse_collective(std::string_view text);
/// An error offers the choices up to `last`; a caller that has no use for later ones says why.
Collective parse_collective_offering(std::string_view text, Collective last);
DataType parse_data_type(std::string_view text);
ReduceOp parse_reduce_op(std::string_view text);

/// How many blocks nccl-tests counts in a call's size: 1, or one per member.
int blocks_in_size(Collective collective, int members);
/// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it.
double bus_factor(Collective collective, int members);

}  // namespace meshccl
