#include "tests/cuda/rig.hpp"

#include <algorithm>
#include <cstring>
#include <list>
#include <map>

namespace meshccl::cuda_test {
namespace {

constexpr std::size_t kGuardBytes = 64;
constexpr std::byte kGuard{0xa5};

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("not so: " + what);
}

void expect_text(const std::string& message, const std::string& text) {
  expect(message.find(text) != std::string::npos, "\"" + text + "\" is in: " + message);
}

std::string expect_error(ErrorCode code, const std::string& text,
                         const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    expect_text(error.what(), text);
    expect(error.code() == code, std::string("the right code for: ") + error.what());
    return error.what();
  }
  throw std::logic_error("no error says: " + text);
}

void eventually(const std::string& what, const std::function<bool()>& holds) {
  const auto limit = std::chrono::steady_clock::now() + 60s;
  while (!holds()) {
    expect(std::chrono::steady_clock::now() < limit, "within a minute, " + what);
    std::this_thread::sleep_for(100us);
  }
}

void check_driver(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw std::logic_error(call + (" gave " + std::to_string(result)));
}

Setting::Setting(const char* name, const std::string& value) : name_(name) {
  ::setenv(name, value.c_str(), 1);
}

Setting::~Setting() { ::unsetenv(name_); }

Place::Place(int pool_mib) {
  // On the fake, some ranks get a GPU that shares managed memory with the processor.
  const Setting profile("FAKE_CUDA_PROFILE", pool_mib == 1 ? "spark" : "");
  CU(cuInit(0));
  CU(cuCtxCreate_v2(&context, 0, 0));
  for (CUstream* stream : {&a, &b}) CU(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING));
  CUdeviceptr device = 0, managed = 0;
  void* pinned = nullptr;
  CU(cuMemAlloc(&device, kBytes[0]));
  CU(cuMemAllocHost(&pinned, kBytes[1]));
  CU(cuMemAllocManaged(&managed, kBytes[2], CU_MEM_ATTACH_GLOBAL));
  memory = {reinterpret_cast<std::byte*>(device), static_cast<std::byte*>(pinned),
            reinterpret_cast<std::byte*>(managed)};

  // The first communicator of a context settles the size of its pool.
  const Setting pool("MESHCCL_CUDA_POOL", std::to_string(pool_mib));
  Communicator alone = Communicator::from_id(UniqueId::create(), 0, 1);
  const CudaCommunicator first(alone);
  CU(cuCtxSetCurrent(nullptr));
}

Rank::Rank(Communicator& joined, const Place& place)
    : host(joined),
      all(joined.split(0, joined.rank())),
      rank(joined.rank()),
      size(joined.size()),
      next((rank + 1) % size),
      previous((rank + size - 1) % size),
      context(place.context),
      a(place.a),
      b(place.b),
      place_(place) {
  CU(cuCtxSetCurrent(context));
  gpu = std::make_unique<CudaCommunicator>(host, [this](LogLevel, const std::string& line) {
    const std::lock_guard lock(mutex_);
    log_ += line + "\n";
  });
}

std::byte* Rank::take(std::size_t bytes, Memory kind) {
  const auto index = static_cast<std::size_t>(kind);
  const std::size_t at = taken_[index].fetch_add(bytes / 256 * 256 + 256);
  expect(at + bytes <= Place::kBytes[index], "the test's memory is enough");
  return place_.memory[index] + at;
}

void Rank::recycle() {
  for (auto& taken : taken_) taken = 0;
}

void Rank::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  CUstream own = nullptr;
  CU(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
  CU(cuMemcpyAsync(address_of(to), address_of(from), bytes, own));
  CU(cuStreamSynchronize(own));
  CU(cuStreamDestroy(own));
}

void Rank::finish(CUstream stream) const {
  eventually("the stream ends", [&] {
    const CUresult result = cuStreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY) return check_driver(result, "the stream"), true;
    if (gpu) gpu->check();
    return false;
  });
}

std::string Rank::log() const {
  const std::lock_guard lock(mutex_);
  return log_;
}

void on_ranks(const std::vector<int>& pools, const std::function<void(Rank&)>& body,
              bool spoils_contexts) {
  const Setting root("MESHCCL_ROOT", "127.0.0.1:0"), patience("MESHCCL_PEER_TIMEOUT", "20");
  static std::map<std::pair<int, int>, Place> kept;
  std::map<std::pair<int, int>, Place> own;
  auto& places = spoils_contexts ? own : kept;
  const int size = static_cast<int>(pools.size());
  for (int rank = 0; rank < size; ++rank) places.try_emplace({rank, pools[rank]}, pools[rank]);

  const UniqueId id = UniqueId::create();
  std::vector<std::future<void>> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.push_back(std::async(std::launch::async, [&, rank] {
      Communicator host = Communicator::from_id(id, rank, size, {60s});
      Rank self(host, places.at({rank, pools[rank]}));
      try {
        self.meet();
        body(self);
        self.meet();
      } catch (const std::exception& error) {
        self.all.abort(error.what());
        if (self.gpu) self.gpu->abort(error.what());
        self.gpu.reset();
        throw;
      }
      self.gpu.reset();
    }));
  }
  for (auto& thread : threads) CHECK_NOTHROW(thread.get());
}

void on_ranks(int size, const std::function<void(Rank&)>& body) {
  on_ranks(std::vector<int>(size, 64), body);
}

bool is_held(CUstream stream) {
  std::this_thread::sleep_for(50ms);
  return cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
}

DeviceCall::DeviceCall(Rank& rank, const bench::Case& what, Memory kind, std::size_t misalignment)
    : rank_(rank),
      case_(what),
      data_(std::in_place, what, rank.rank, rank.size),
      bytes_(data_->bytes() + 2 * kGuardBytes),
      mirror_(rank.take(bytes_, Memory::Pinned)),
      device_(rank.take(bytes_ + misalignment, kind) + misalignment) {
  reseed(what.seed);
}

void DeviceCall::reseed(std::uint64_t seed) {
  case_.seed = seed;
  data_.emplace(case_, rank_.rank, rank_.size);
  std::fill_n(mirror_, kGuardBytes, kGuard);
  std::fill_n(mirror_ + bytes_ - kGuardBytes, kGuardBytes, kGuard);
  data_->bind(mirror_ + kGuardBytes);
  data_->prepare();
}

void DeviceCall::upload(CUstream stream) const {
  CU(cuMemcpyAsync(address_of(device_), address_of(mirror_), bytes_, stream));
}

void DeviceCall::enqueue(CudaCommunicator& gpu, CUstream stream) const {
  const auto on_device = [this](const void* data) {
    return data == nullptr ? nullptr : device_ + (static_cast<const std::byte*>(data) - mirror_);
  };
  std::vector<CudaCall> group;
  for (Call call : data_->calls()) {
    call.input.data = on_device(call.input.data);
    call.output.data = on_device(call.output.data);
    group.push_back({&gpu, call, stream});
  }
  CudaCommunicator::enqueue(group);
}

void DeviceCall::download(CUstream stream) const {
  CU(cuMemcpyAsync(address_of(mirror_), address_of(device_), bytes_, stream));
}

void DeviceCall::issue(CudaCommunicator& gpu, CUstream stream) const {
  upload(stream);
  enqueue(gpu, stream);
  download(stream);
}

void DeviceCall::check() const {
  const auto guards = std::count(mirror_, mirror_ + kGuardBytes, kGuard) +
                      std::count(mirror_ + bytes_ - kGuardBytes, mirror_ + bytes_, kGuard);
  const std::size_t wrong = data_->count_wrong();
  if (wrong == 0 && guards == 2 * kGuardBytes) return;
  throw std::logic_error(case_.describe() + " on rank " + std::to_string(rank_.rank) + ": " +
                         std::to_string(wrong) + " wrong elements, " +
                         std::to_string(2 * kGuardBytes - guards) + " guards changed");
}

Graph::Graph(CUstream stream, const std::function<void()>& body) {
  // In global mode, the other ranks' threads would count as this program's.
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CUgraph graph = nullptr;
  try {
    body();
  } catch (...) {
    cuStreamEndCapture(stream, &graph);
    throw;
  }
  CU(cuStreamEndCapture(stream, &graph));
  CU(cuGraphInstantiate(&runnable_, graph, 0));
  CU(cuGraphDestroy(graph));
}

Gate::Gate(CUstream stream) {
  const auto wait = [](void* data) {
    const std::unique_ptr<std::future<void>> opened(static_cast<std::future<void>*>(data));
    opened->wait();
  };
  CU(cuLaunchHostFunc(stream, wait, new std::future<void>(opened_.get_future())));
}

std::vector<int> values_of(int rank, std::size_t count, int salt) {
  std::vector<int> values(count);
  int value = 1000 * rank + 7 * salt + 1;
  for (int& each : values) each = value += rank + 1;
  return values;
}

}  // namespace meshccl::cuda_test
