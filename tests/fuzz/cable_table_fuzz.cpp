// Cable tables, as they are and with a host profile.
#include "tests/fuzz/readers.hpp"
#include "topology/import/import.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace meshccl;
  fuzz::read_wiring_or_refuse(data, size, [&](const std::string& text) {
    const Topology wiring = parse_cable_table(text, "input");
    return size % 2 == 0 ? wiring : with_host_profile(wiring, find_host_profile("spark"));
  });
  return 0;
}
