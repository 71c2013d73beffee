// One rank of a test job: joins, greets its peers over every link, and prints what it found.
//   join_driver               joins from the environment
//   join_driver join-only     connects nothing
//   join_driver id FILE       joins by a unique id that rank 0 leaves in FILE
#include <fmt/format.h>

#include <cstdio>

#include "tests/join/links.hpp"

namespace meshccl {
namespace {

join::Job join_by_id_in(const std::string& path) {
  const int rank = std::stoi(control::environment_text("RANK"));
  UniqueId id;
  if (rank == 0) {
    id = UniqueId::create();
    std::FILE* file = std::fopen((path + ".new").c_str(), "wb");
    if (file == nullptr) throw Error(ErrorCode::System, "cannot write " + path);
    std::fwrite(&id, sizeof id, 1, file);
    std::fclose(file);
    std::rename((path + ".new").c_str(), path.c_str());
  }
  std::FILE* file = nullptr;
  while ((file = std::fopen(path.c_str(), "rb")) == nullptr) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (std::fread(&id, sizeof id, 1, file) != 1) id = {};
  std::fclose(file);
  return join::join_from_id(id, rank, std::stoi(control::environment_text("WORLD_SIZE")), {});
}

void drive_join(const std::vector<std::string>& words) {
  const auto start = std::chrono::steady_clock::now();
  join::Job job = words.size() == 2 ? join_by_id_in(words[1]) : join::join_from_env({});
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  const bool connects = words.size() != 1;
  std::string links;
  const auto greeters =
      testing::greet_over(job, connects ? job.network->links_of[job.rank] : std::vector<LinkId>{});
  for (const auto& entry : greeters) {
    const LinkSpec& spec = job.network->links[entry.first];
    links += fmt::format(R"({}{{"peer":{},"port":"{}","speed":{},"standby":{},"transport":"{}"}})",
                         links.empty() ? "" : ",", spec.peer_of(job.rank),
                         spec.ports[spec.side_of(job.rank)], spec.speed, spec.standby,
                         entry.second.link().traits().transport);
  }
  fmt::print(R"({{"rank":{},"size":{},"host":"{}","seconds":{:.3f},"links":[{}]}})"
             "\n",
             job.rank, job.network->ranks(), job.network->host_of[job.rank], took.count(), links);
}

}  // namespace
}  // namespace meshccl

int main(int argc, char** argv) {
  try {
    meshccl::drive_join({argv + 1, argv + argc});
  } catch (const meshccl::Error& error) {
    fmt::print(stderr, "error {}: {}\n", static_cast<int>(error.code()), error.what());
    return 1;
  }
}
