#include "algorithms/simulator.hpp"

#include <algorithm>
#include <cmath>
#include <queue>

namespace meshccl::planning {
namespace {

// A frame's own header, and those of the packet that it ends in.
constexpr double kFrameOverheadBytes = 128;

// Two limits that are close get in each other's way, so this is a little above their maximum.
// Square roots are exact in IEEE arithmetic, and so the same on every processor.
double soft_max(double a, double b) {
  const auto eighth_power = [](double x) { return (x * x * x * x) * (x * x * x * x); };
  return std::sqrt(std::sqrt(std::sqrt(eighth_power(a) + eighth_power(b))));
}

double highest_at(const std::vector<Line>& lines, double bytes) {
  double highest = 0;
  for (const Line& line : lines) highest = std::max(highest, line.at(bytes));
  return highest;
}

std::vector<Line> undominated(std::vector<Line> lines) {
  std::sort(lines.begin(), lines.end(), [](const Line& a, const Line& b) {
    return std::pair(a.per_byte, a.fixed) > std::pair(b.per_byte, b.fixed);
  });
  std::vector<Line> kept;
  for (const Line& line : lines) {
    if (kept.empty() || line.fixed > kept.back().fixed) kept.push_back(line);
  }
  return kept;
}

class TileReplay {
 public:
  explicit TileReplay(const Schedule& schedule)
      : schedule_(schedule), group_(schedule.demand().group), first_reader_(schedule.size() + 2) {
    for (Value value = 0; value < schedule.size(); ++value) {
      for (const Value input : schedule.inputs(value)) ++first_reader_[input + 2];
    }
    for (std::size_t i = 1; i < first_reader_.size(); ++i) first_reader_[i] += first_reader_[i - 1];
    readers_.resize(first_reader_.back());
    for (Value value = 0; value < schedule.size(); ++value) {
      for (const Value input : schedule.inputs(value)) readers_[first_reader_[input + 1]++] = value;
    }
  }

  double run(double tile_bytes) {
    tile_bytes_ = tile_bytes;
    finish_ = 0;
    resource_free_.assign(group_.resource_count(), 0);
    rank_free_.assign(group_.ranks(), 0);
    arrived_.assign(schedule_.size(), 0);
    for (Value value = 0; value < schedule_.size(); ++value) {
      if (schedule_[value].kind == Step::Kind::Load) complete(value, 0);
    }
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      const std::span<const Arc> path = schedule_.path(event.value);
      const double time =
          compute(group_.head(path[event.links - 1]), event.time, frame_ns(event.value));
      if (event.links == path.size()) {
        complete(event.value, time);
      } else {
        transmit(event.value, event.links, time);
      }
    }
    return finish_;
  }

 private:
  // A frame has crossed this many links of its path.
  struct Event {
    double time;
    Value value;
    std::uint32_t links;

    bool operator<(const Event& other) const {
      return std::pair(time, value) > std::pair(other.time, other.value);
    }
  };

  double bytes(Value value) const { return tile_bytes_ * schedule_.fraction(value); }
  double frame_ns(Value value) const {
    return group_.costs().frame_ns + bytes(value) * group_.costs().copy_byte_ns();
  }
  double compute(Rank rank, double ready, double duration) {
    return rank_free_[rank] = std::max(rank_free_[rank], ready) + duration;
  }

  void transmit(Value value, std::uint32_t links, double ready) {
    const Arc arc = schedule_.path(value)[links];
    const double start = compute(group_.tail(arc), ready, frame_ns(value));
    double end = start;
    for (const ResourceId resource : group_.resources(arc)) {
      double& free = resource_free_[resource];
      free =
          std::max(free, start) + (bytes(value) + kFrameOverheadBytes) * group_.byte_ns(resource);
      end = std::max(end, free);
    }
    if (links + 1 < schedule_.path(value).size()) end += group_.costs().relay_ns;
    events_.push({end + group_.latency_ns(arc), value, links + 1});
  }

  void complete(Value value, double time) {
    finish_ = std::max(finish_, time);
    for (std::uint32_t i = first_reader_[value]; i < first_reader_[value + 1]; ++i) {
      const Value reader = readers_[i];
      const std::size_t inputs = schedule_.inputs(reader).size();
      if (schedule_.is_receive(reader)) {
        transmit(reader, 0, time);
      } else if (++arrived_[reader] == inputs) {
        const double work = bytes(reader) * (inputs - 1.0) * group_.costs().reduce_byte_ns();
        complete(reader, compute(group_.rank_of(schedule_[reader].member), time, work));
      }
    }
  }

  const Schedule& schedule_;
  const Group& group_;
  std::vector<std::uint32_t> first_reader_;
  std::vector<Value> readers_;
  double tile_bytes_ = 0;
  double finish_ = 0;
  std::vector<double> resource_free_;
  std::vector<double> rank_free_;
  std::vector<std::uint16_t> arrived_;
  std::priority_queue<Event> events_;
};

// Frames (`fixed`) and blocks (`per_byte`) for one tile.
struct Tally {
  explicit Tally(const Group& group)
      : by_resource(group.resource_count()),
        by_rank(group.ranks()),
        reduced(group.ranks()),
        sent(group.size()),
        received(group.size()),
        talks_to(group.size(), std::vector<bool>(group.size())) {}

  void add(const Schedule& schedule, Value value) {
    const Group& group = schedule.demand().group;
    const double fraction = schedule.fraction(value);
    const auto count = [&](Line& line) { line = {line.fixed + 1, line.per_byte + fraction}; };
    const int member = schedule[value].member;
    const std::span<const Value> inputs = schedule.inputs(value);
    if (schedule[value].kind == Step::Kind::Reduce) {
      reduced[group.rank_of(member)] += fraction * (inputs.size() - 1.0);
    }
    if (!schedule.is_receive(value)) return;
    const int sender = schedule[inputs[0]].member;
    count(sent[sender]);
    count(received[member]);
    talks_to[sender][member] = talks_to[member][sender] = true;
    double latency = -1.0 * group.costs().relay_ns;
    for (const Arc arc : schedule.path(value)) {
      for (const ResourceId resource : group.resources(arc)) count(by_resource[resource]);
      count(by_rank[group.tail(arc)]);
      count(by_rank[group.head(arc)]);
      latency += group.latency_ns(arc) + group.costs().relay_ns;
    }
    crossing_ns = std::max(crossing_ns, latency);
  }

  std::vector<Line> by_resource;
  std::vector<Line> by_rank;
  std::vector<double> reduced;  // By rank.
  std::vector<Line> sent;
  std::vector<Line> received;
  std::vector<std::vector<bool>> talks_to;
  double crossing_ns = 0;
};

void profile_resources(const Group& group, const Tally& tally, Profile& profile) {
  auto loads = std::make_shared<std::vector<float>>();
  std::vector<Line> lines;
  for (ResourceId id = 0; id < group.resource_count(); ++id) {
    const Line& use = tally.by_resource[id];
    loads->push_back(static_cast<float>(use.per_byte));
    lines.push_back(
        {use.fixed * kFrameOverheadBytes * group.byte_ns(id), use.per_byte * group.byte_ns(id)});
    if (lines.back().per_byte > lines[profile.bottleneck].per_byte) profile.bottleneck = id;
  }
  profile.loads = std::move(loads);
  profile.resources = undominated(std::move(lines));
}

void profile_processors(const Group& group, const Tally& tally, Profile& profile) {
  const CostModel& costs = group.costs();
  std::vector<Line> lines;
  lines.reserve(tally.by_rank.size());
  for (Rank rank = 0; rank < group.ranks(); ++rank) {
    const Line& use = tally.by_rank[rank];
    lines.push_back({use.fixed * costs.frame_ns, use.per_byte * costs.copy_byte_ns() +
                                                     tally.reduced[rank] * costs.reduce_byte_ns()});
    profile.reduced += tally.reduced[rank];
  }
  profile.processors = undominated(std::move(lines));
  for (int member = 0; member < group.size(); ++member) {
    const std::vector<bool>& talks = tally.talks_to[member];
    const auto peers = static_cast<double>(std::count(talks.begin(), talks.end(), true));
    profile.control_ns = std::max(profile.control_ns, 2.0 * costs.frame_ns * peers);
    for (const Line& use : {tally.sent[member], tally.received[member]}) {
      profile.traffic = {std::max(profile.traffic.fixed, use.fixed),
                         std::max(profile.traffic.per_byte, use.per_byte)};
    }
  }
}

double alone_ns(const Profile& profile, double bytes) {
  std::size_t above = 1;
  while (above + 1 < profile.alone.size() && profile.alone[above].first < bytes) ++above;
  const auto& [low, low_ns] = profile.alone[above - 1];
  const auto& [high, high_ns] = profile.alone[above];
  const double chain = low_ns + (high_ns - low_ns) * (bytes - low) / (high - low);
  return std::max(
      {chain, highest_at(profile.processors, bytes), highest_at(profile.resources, bytes)});
}

// The busiest processor's time for one tile of many. Threads share the bytes, but not the frames.
double processor_ns(const Profile& profile, double bytes) {
  return highest_at(profile.processors, bytes / profile.costs.threads);
}

// How long a tile keeps its place in the window. Places are given back in batches of a quarter of
// the window, so on average an eighth of them are waiting for that.
double residence_ns(const Profile& profile, double bytes) {
  return (alone_ns(profile, bytes) + 2 * profile.crossing_ns) / 0.875;
}

}  // namespace

Profile profile_of(const Schedule& schedule, const Lowered& lowered) {
  const Group& group = schedule.demand().group;
  Profile profile{lowered.footprint, group.costs(), lowered.plan.steps};
  Tally tally(group);
  for (Value value = 0; value < schedule.size(); ++value) tally.add(schedule, value);
  profile.crossing_ns = tally.crossing_ns;
  profile_resources(group, tally, profile);
  profile_processors(group, tally, profile);
  TileReplay replay(schedule);
  for (const std::size_t chunk_bytes : {std::size_t{0}, kMaxChunkBytes / 16, kMaxChunkBytes}) {
    const double bytes = static_cast<double>(chunk_bytes) / lowered.footprint.largest_chunk;
    profile.alone.emplace_back(bytes, replay.run(bytes));
  }
  return profile;
}

double window_needed(const Profile& profile, double tile_bytes) {
  return residence_ns(profile, tile_bytes) /
         soft_max(highest_at(profile.resources, tile_bytes), processor_ns(profile, tile_bytes));
}

double tiles_per_pause(const Profile& profile, double tile_bytes) {
  const double links_ns = highest_at(profile.resources, tile_bytes);
  return processor_ns(profile, tile_bytes) > 2 * links_ns ? 0 : profile.costs.pause_ns / links_ns;
}

double simulate(const Profile& profile, const Tiling& tiling, std::uint64_t elements,
                std::size_t element_size) {
  const auto tile = static_cast<double>(std::min(elements, tiling.tile_elements));
  const double bytes = tile * static_cast<double>(element_size);
  double time = profile.costs.call_ns + alone_ns(profile, bytes);
  if (tiling.eager) return time;
  // The first grants, and the last acknowledgements.
  time += 2 * (profile.crossing_ns + profile.control_ns);
  if (elements <= tiling.tile_elements) return time;

  const double tiles = static_cast<double>(elements) / tile;
  const double batch = std::max(1U, tiling.window / 4);
  const double work = processor_ns(profile, bytes) + profile.control_ns / batch;
  double period = soft_max(highest_at(profile.resources, bytes), work);
  if (tiles > tiling.window)
    period = std::max(period, residence_ns(profile, bytes) / tiling.window);
  return time + (tiles - 1) * period;
}

}  // namespace meshccl::planning
