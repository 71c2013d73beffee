#include "tools/copy/transfer.hpp"

#include "lib/control/codec.hpp"
#include "tools/copy/destination.hpp"
#include "tools/copy/source.hpp"

namespace meshccl::copy {
namespace {

// A batch travels as broadcasts of this size, each stored as it arrives, so that a run that is cut
// short loses little.
constexpr std::size_t kSliceBytes = 8 << 20;

// A batch on its way.
struct Shipment {
  std::shared_ptr<void> memory;
  Batch batch;
  std::vector<Holding> holdings;     ///< By piece, on a rank that writes.
  std::vector<std::uint8_t> wanted;  ///< By piece: whether any rank lacks it.
  std::vector<Request> slices;       ///< After the memory, which they use until they are destroyed.

  char* data() const { return static_cast<char*>(memory.get()); }
};

class Transfer {
 public:
  Transfer(Communicator& job, const std::function<void(const Outcome&)>& on_progress)
      : bulk_(job), lists_(job.split(0, job.rank())), on_progress_(on_progress) {}

  Outcome run(const std::string& path) {
    try {
      prepare(path);
      start_ = std::chrono::steady_clock::now();
      // The cables are idle while the first batch is read, so that one is short.
      dispatch(shipments_[0], kSliceBytes);
      for (std::size_t turn = 0; !shipments_[turn].batch.empty(); turn = 1 - turn) {
        dispatch(shipments_[1 - turn], kBatchBytes);
        unload(shipments_[turn]);
      }
      lists_.barrier();
    } catch (const std::exception& error) {
      lists_.abort(error.what());
      bulk_.abort(error.what());
      throw;
    }
    return outcome();
  }

 private:
  template <class T>
  void share(T& value) {
    std::string bytes = source_ ? control::encode(value) : "";
    std::array<std::uint64_t, 1> length{bytes.size()};
    lists_.broadcast(length, length, 0);
    bytes.resize(length[0]);
    lists_.broadcast(bytes, bytes, 0);
    if (!source_) value = control::decode<T>(bytes);
  }

  // Of the ranks whose paths name one place, only the lowest works on it.
  void prepare(const std::string& path) {
    if (bulk_.rank() == 0) outcome_.totals = source_.emplace(path).count();
    share(outcome_.totals);
    const Place own =
        source_ ? source_->place() : destination_.emplace(path, outcome_.totals).place();
    std::vector<Place> places(bulk_.size());
    lists_.all_gather({&own, sizeof own, DataType::Uint8},
                      {places.data(), places.size() * sizeof own, DataType::Uint8});
    for (int rank = 1; rank < bulk_.size(); ++rank) {
      const bool writes = std::count(places.begin(), places.begin() + rank, places[rank]) == 0;
      outcome_.copies += writes ? 1 : 0;
      if (rank == bulk_.rank() && !writes) destination_.reset();
    }
    if (destination_) destination_->avoid(places[0]);
    if (source_) source_->avoid(std::move(places));
    for (Shipment& shipment : shipments_) shipment.memory = bulk_.allocate(kBatchBytes);
  }

  void dispatch(Shipment& shipment, std::size_t room) {
    shipment.slices.clear();
    if (source_)
      shipment.batch = outcome_.copies > 0 ? source_->read_batch(shipment.data(), room) : Batch();
    share(shipment.batch);
    std::vector<std::size_t> lengths;
    for (const Item& item : shipment.batch) {
      for (std::size_t piece = 0; piece < item.pieces.size(); ++piece) {
        lengths.push_back(item.length_of(piece));
      }
    }
    if (destination_) shipment.holdings = destination_->survey(shipment.batch);
    shipment.wanted.assign(lengths.size(), 0);
    for (std::size_t piece = 0; piece < shipment.holdings.size(); ++piece) {
      shipment.wanted[piece] = shipment.holdings[piece] == Holding::Nowhere ? 1 : 0;
    }
    if (!lengths.empty()) lists_.all_reduce(shipment.wanted, shipment.wanted, ReduceOp::Max);

    // The wanted pieces close up, so that they go as one run of bytes.
    std::size_t from = 0, end = 0;
    for (std::size_t piece = 0; piece < lengths.size(); from += lengths[piece++]) {
      if (shipment.wanted[piece] == 0) continue;
      if (source_ && from != end) {
        std::memmove(shipment.data() + end, shipment.data() + from, lengths[piece]);
      }
      end += lengths[piece];
    }
    control::Decoder::require(from <= kBatchBytes);
    for (std::size_t first = 0; first < end; first += kSliceBytes) {
      const std::span<char> slice(shipment.data() + first, std::min(kSliceBytes, end - first));
      shipment.slices.push_back(bulk_.start(Call::broadcast(slice, slice, 0)));
    }
  }

  void unload(Shipment& shipment) {
    std::size_t first_piece = 0, end = 0, arrived = 0;
    const auto await = [&](std::size_t bytes) {
      for (; arrived * kSliceBytes < bytes; ++arrived) shipment.slices[arrived].wait();
    };
    for (const Item& item : shipment.batch) {
      std::vector<std::size_t> starts;
      for (std::size_t piece = 0; piece < item.pieces.size(); ++piece) {
        const std::size_t sent = shipment.wanted[first_piece + piece] * item.length_of(piece);
        starts.push_back(std::exchange(end, end + sent));
        if (!source_) continue;
        await(end);
        outcome_.checked_bytes += item.length_of(piece);
        outcome_.sent_bytes += sent;
        on_progress_(outcome());
      }
      if (destination_) {
        destination_->store(item, shipment.holdings.data() + first_piece, [&](std::size_t piece) {
          await(starts[piece] + item.length_of(piece));
          return std::string_view(shipment.data() + starts[piece], item.length_of(piece));
        });
      }
      first_piece += item.pieces.size();
    }
    await(end);
  }

  const Outcome& outcome() {
    outcome_.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    return outcome_;
  }

  Communicator& bulk_;
  Communicator lists_;  ///< Its small calls need not wait their turn behind the broadcasts.
  const std::function<void(const Outcome&)>& on_progress_;
  std::optional<Source> source_;
  std::optional<Destination> destination_;
  std::array<Shipment, 2> shipments_;
  Outcome outcome_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace

Outcome transfer(Communicator& job, const std::string& path,
                 const std::function<void(const Outcome&)>& on_progress) {
  return Transfer(job, on_progress).run(path);
}

}  // namespace meshccl::copy
