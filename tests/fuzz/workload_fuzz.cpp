// Workload files.
#include "tests/fuzz/readers.hpp"
#include "tools/predict/workload.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace meshccl;
  fuzz::read_or_refuse(data, size, [](const std::string& text) {
    const predict::Workload workload = predict::parse_workload(text, "input");
    for (const predict::WorkloadCall& call : workload.calls) workload.partition(call.group, 8);
    return predict::describe_step(workload);
  });
  return 0;
}
