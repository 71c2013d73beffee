// Topology files.
#include "tests/fuzz/readers.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace meshccl;
  fuzz::read_wiring_or_refuse(
      data, size, [](const std::string& text) { return parse_topology(text, "input"); });
  return 0;
}
