// Plays a caller of NCCL. Run one for each rank: drop_in_driver FOLDER SCENARIO...
#include "driver.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <stdexcept>

namespace drop_in_test {
namespace {

auto& scenarios() {
  static std::map<std::string, void (*)(const World&)> all;
  return all;
}

int launcher_number(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

}  // namespace

Scenario::Scenario(const char* name, void (*run)(const World&)) { scenarios()[name] = run; }

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("not so: " + what);
}

void check(ncclResult_t got, ncclResult_t wanted, const char* what, int line) {
  if (got == wanted) return;
  throw std::runtime_error(std::string(what) + " on line " + std::to_string(line) + " gave " +
                           std::to_string(got) + ": " + ncclGetLastError(nullptr));
}

void check(CUresult got, const char* what, int line) {
  if (got == CUDA_SUCCESS) return;
  throw std::runtime_error(std::string(what) + " on line " + std::to_string(line) +
                           " gave CUDA error " + std::to_string(got));
}

void sleep_ms(int milliseconds) { ::usleep(1000 * milliseconds); }

void World::signal(const std::string& name) const {
  std::FILE* file = std::fopen((folder + "/" + name).c_str(), "w");
  expect(file != nullptr && std::fclose(file) == 0, "the folder can be written");
}

void World::await(const std::string& name) const {
  while (::access((folder + "/" + name).c_str(), F_OK) != 0) sleep_ms(1);
}

void World::barrier(const std::string& name) const {
  signal(name + "." + std::to_string(rank));
  for (int other = 0; other < size; ++other) await(name + "." + std::to_string(other));
}

ncclUniqueId World::share_id(const std::string& name, int maker) const {
  ncclUniqueId id;
  const bool makes = rank == maker;
  if (makes) NCCL(ncclGetUniqueId(&id));
  if (!makes) await(name + ".ready");
  std::FILE* file = std::fopen((folder + "/" + name).c_str(), makes ? "w" : "r");
  EXPECT(file != nullptr);
  EXPECT((makes ? std::fwrite(&id, sizeof id, 1, file) : std::fread(&id, sizeof id, 1, file)) == 1);
  std::fclose(file);
  if (makes) signal(name + ".ready");
  return id;
}

ncclComm_t World::join(const std::string& name, const std::vector<int>& members) const {
  const auto own = std::find(members.begin(), members.end(), rank);
  ncclComm_t comm = nullptr;
  if (own == members.end()) return comm;
  NCCL(ncclCommInitRank(&comm, static_cast<int>(members.size()), share_id(name, members[0]),
                        static_cast<int>(own - members.begin())));
  return comm;
}

ncclComm_t World::join(const std::string& name) const {
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  return join(name, all);
}

void World::say(const std::string& line) const {
  std::printf("rank %d %s\n", rank, line.c_str());
  std::fflush(stdout);
}

void use_gpu(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUDA(cuInit(0));
  CUDA(cuDeviceGet(&device, ordinal));
  CUDA(cuDevicePrimaryCtxRetain(&context, device));
  CUDA(cuCtxSetCurrent(context));
}

int rank_in(ncclComm_t comm) {
  int rank = -1;
  NCCL(ncclCommUserRank(comm, &rank));
  return rank;
}

int size_of(ncclComm_t comm) {
  int size = -1;
  NCCL(ncclCommCount(comm, &size));
  return size;
}

ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclInternalError;
  NCCL(ncclCommGetAsyncError(comm, &state));
  return state;
}

ncclResult_t settle(ncclComm_t comm) {
  while (state_of(comm) == ncclInProgress) sleep_ms(1);
  return state_of(comm);
}

bool last_error_has(const std::string& text) {
  return std::string(ncclGetLastError(nullptr)).find(text) != std::string::npos;
}

void order(CUstream earlier, CUstream later) {
  CUevent event = nullptr;
  CUDA(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  CUDA(cuEventRecord(event, earlier));
  CUDA(cuStreamWaitEvent(later, event, 0));
  CUDA(cuEventDestroy(event));
}

Graph::Graph(CUstream stream, const std::function<void()>& work, CUstreamCaptureMode mode) {
  CUgraph graph = nullptr;
  CUDA(cuStreamBeginCapture(stream, mode));
  work();
  CUDA(cuStreamEndCapture(stream, &graph));
  CUDA(cuGraphInstantiate(&runnable_, graph, 0));
  CUDA(cuGraphDestroy(graph));
}

}  // namespace drop_in_test

int main(int argc, char** argv) {
  using namespace drop_in_test;
  World world{launcher_number("RANK", 0), launcher_number("WORLD_SIZE", 1),
              argc > 1 ? argv[1] : ""};
  try {
    expect(argc > 2, "the arguments are FOLDER SCENARIO...");
    for (int i = 2; i < argc; ++i) {
      expect(scenarios().count(argv[i]) == 1, std::string("there is a scenario ") + argv[i]);
      scenarios()[argv[i]](world);
      world.say(std::string("passed ") + argv[i]);
    }
    return 0;
  } catch (const std::exception& error) {
    world.say(std::string("failed: ") + error.what());
    return 1;
  }
}
