// The JSON that `meshccl cables` prints.
#include "tools/cables/cabling.hpp"
#include "tools/predict/json_parts.hpp"

namespace meshccl::cables {
using nlohmann::json;

std::string to_json(const Cabling& cabling) {
  json cables = json::array();
  int number = 0;
  for (const std::vector<int>& twins : physical_cables(cabling.labelled)) {
    ++number;
    for (const int id : twins) {
      const Cable& cable = cabling.labelled.cables[id];
      json ends = predict::ends_json(cabling.labelled, cable.ends);
      for (const int side : {0, 1}) {
        if (cabling.addresses[id][side].empty()) continue;
        ends[side]["device"] = cabling.devices.cables[id].ends[side].port;
        ends[side]["address"] = cabling.addresses[id][side];
      }
      cables.push_back(
          {{"cable", number}, {"ends", ends}, {"gbps", static_cast<double>(cable.speed) / 1e9}});
    }
  }
  return predict::versioned_text({{"cables", cables}});
}

}  // namespace meshccl::cables
