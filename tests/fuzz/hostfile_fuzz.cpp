// MLX hostfiles, and the choice among the formats of a wiring.
#include "tests/fuzz/readers.hpp"
#include "topology/import/import.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace meshccl;
  fuzz::read_wiring_or_refuse(data, size, [](const std::string& text) {
    return import_topology(text, "input").value_or(Topology());
  });
  return 0;
}
