// The logs of nccl-tests, and the table and JSON of bench.
#include "tests/fuzz/readers.hpp"
#include "tools/compare/results.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace meshccl;
  fuzz::read_or_refuse(data, size, [](const std::string& text) {
    return compare::parse_results(text, "input", Collective::AllGather);
  });
  return 0;
}
