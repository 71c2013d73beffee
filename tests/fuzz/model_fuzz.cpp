// The config.json of a Hugging Face model.
#include "tests/fuzz/readers.hpp"
#include "tools/predict/model.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace meshccl;
  fuzz::read_or_refuse(data, size, [](const std::string& text) {
    return predict::describe_model(predict::parse_model_config(text, "input"));
  });
  return 0;
}
