// How the holders of a fresh id find a job that they all belong to.
//
// Each pool has a random name, and each job a roster of its pools' names. The holders meet at the
// id's root and exchange their names. Each then offers its jobs whose rosters have them all. Every
// holder sees the same offers, so all take the same job, or all go on to make a new one.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <future>
#include <meshccl/job_pool.hpp>
#include <mutex>

#include "lib/api/handles.hpp"
#include "lib/join/launcher.hpp"
#include "lib/join/unique_id.hpp"

namespace meshccl {
namespace {

using PoolName = std::uint64_t;
using Roster = std::vector<PoolName>;

struct PooledJob {
  std::uint64_t name = 0;
  Roster roster;
  Communicator world;
};

/// What a holder of an id first tells the others.
struct Introduction {
  PoolName pool = 0;
  bool has_whole_job = false;  ///< It has joined one by MESHCCL_ROOT, or is joining it.
  Roster whole_job;            ///< Empty until it has joined.
};

template <class Codec>
void fields(Codec& codec, Introduction& value) {
  codec(value.pool, value.has_whole_job, value.whole_job);
}

/// The same on all its ranks, and different for every meeting.
std::uint64_t name_of_meeting(const control::Meeting& meeting) {
  return control::short_digest("name", meeting.job_key());
}

bool lists(const std::vector<std::uint64_t>& list, std::uint64_t name) {
  return std::find(list.begin(), list.end(), name) != list.end();
}

/// The members' ranks in that job; empty unless it has them all, alive.
std::vector<int> ranks_within(const PooledJob& job, const Roster& members) {
  const std::vector<int> dead = job.world.failed_ranks();
  std::vector<int> ranks;
  for (const PoolName member : members) {
    const auto rank = static_cast<int>(std::find(job.roster.begin(), job.roster.end(), member) -
                                       job.roster.begin());
    if (rank == job.world.size() || std::count(dead.begin(), dead.end(), rank) != 0) return {};
    ranks.push_back(rank);
  }
  return ranks;
}

/// A process with several GPUs may be several ranks, but a job has one place for each pool.
bool has_repeats(Roster members) {
  std::sort(members.begin(), members.end());
  return std::adjacent_find(members.begin(), members.end()) != members.end();
}

/// False where waiting for the whole job could not help, and might never end: a process that was
/// restarted would wait for others that joined long ago.
bool may_share_whole_job(const std::vector<Introduction>& holders) {
  for (const Introduction& holder : holders) {
    if (!holder.has_whole_job) return false;
    for (const Introduction& other : holders) {
      if (!holder.whole_job.empty() && !lists(holder.whole_job, other.pool)) return false;
    }
  }
  return true;
}

bool is_deserted(const PooledJob& job) {
  const std::vector<LinkCounters> links = job.world.links();
  return !links.empty() &&
         std::none_of(links.begin(), links.end(), [](const LinkCounters& link) { return link.up; });
}

/// The caller's log, for a thread that may outlive what that log refers to.
class LentLog {
 public:
  explicit LentLog(decltype(Options::log) log) : log_(std::move(log)) {}

  void write(LogLevel level, const std::string& line) {
    const std::lock_guard lock(mutex_);
    if (log_) log_(level, line);
  }

  void take_back() {
    const std::lock_guard lock(mutex_);
    log_ = nullptr;
  }

 private:
  std::mutex mutex_;
  decltype(Options::log) log_;
};

}  // namespace

class JobPool::State : public std::enable_shared_from_this<State> {
 public:
  explicit State(const Options& options) : options_(options) {
    settings_ = join::settings_with(options);
    settings_.join_timeout = settings_.timeout;
  }

  Communicator from_id(const UniqueId& id, int rank, int size) {
    const control::Invitation invitation = join::invitation_from_id(id, rank, size);
    const os::Log log{settings_.log, rank, options_.log};
    drop_deserted_jobs();
    // The whole job is joined meanwhile, since a member of this meeting may be in another first.
    const std::shared_future<void> whole_job = begin_whole_job(invitation);

    PooledJob made;
    Communicator shared;
    const auto share = [&](control::Meeting& meeting) {
      const std::vector<Introduction> holders = meeting.gather(introduce(whole_job.valid()));
      made.name = name_of_meeting(meeting);
      for (const Introduction& holder : holders) made.roster.push_back(holder.pool);
      if (may_share_whole_job(holders)) whole_job.get();
      if (!has_repeats(made.roster)) shared = share_a_job(meeting, made.roster, log);
      return static_cast<bool>(shared);
    };
    std::optional<join::Job> job = join::join_unless(invitation, settings_, options_, share);
    if (!job) return shared;

    if (!job->idle_port.empty()) warn_of_management_network(job->idle_port, log);
    made.world = open(std::move(*job));
    if (has_repeats(made.roster)) return std::move(made.world);
    // The pool keeps the world, and the caller gets a communicator of the same ranks.
    Communicator all = made.world.shrink({});
    keep(std::move(made));
    return all;
  }

  void close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    const Jobs leaving = std::exchange(jobs_, {});
    const std::shared_ptr<LentLog> lent = joining_log_;
    lock.unlock();
    if (lent) lent->take_back();
  }

 private:
  using Jobs = std::vector<std::shared_ptr<PooledJob>>;

  static Communicator open(join::Job job) {
    auto [context, group] = open_world(std::move(job));
    return {context, group};
  }

  Jobs jobs() {
    const std::lock_guard lock(mutex_);
    return jobs_;
  }

  /// Every pool keeps the same order: the job with the most ranks to relay comes first.
  void keep(PooledJob job) {
    const auto kept = std::make_shared<PooledJob>(std::move(job));
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    jobs_.push_back(kept);
    std::sort(jobs_.begin(), jobs_.end(), [](const auto& a, const auto& b) {
      return std::pair(a->roster.size(), a->name) > std::pair(b->roster.size(), b->name);
    });
  }

  /// A server may outlive any number of its peers.
  void drop_deserted_jobs() {
    for (const auto& job : jobs()) {
      if (!is_deserted(*job)) continue;
      const std::lock_guard lock(mutex_);
      std::erase(jobs_, job);
    }
  }

  Introduction introduce(bool has_whole_job) {
    const std::lock_guard lock(mutex_);
    return {name_, has_whole_job, whole_roster_};
  }

  /// Empty if no job has all the members.
  Communicator share_a_job(control::Meeting& meeting, const Roster& members, const os::Log& log) {
    std::vector<std::pair<std::shared_ptr<PooledJob>, std::vector<int>>> candidates;
    std::vector<std::uint64_t> offer;
    for (const auto& job : jobs()) {
      std::vector<int> ranks = ranks_within(*job, members);
      if (ranks.empty()) continue;
      offer.push_back(job->name);
      candidates.emplace_back(job, std::move(ranks));
    }
    const auto offers = meeting.gather(offer);
    for (const auto& candidate : candidates) {
      PooledJob& job = *candidate.first;
      const auto has_it = [&](const auto& theirs) { return lists(theirs, job.name); };
      if (!std::all_of(offers.begin(), offers.end(), has_it)) continue;
      log(LogLevel::Info, fmt::format("a communicator of {} ranks shares the links of a job of {}",
                                      members.size(), job.roster.size()));
      return job.world.subgroup(candidate.second, std::to_string(name_of_meeting(meeting)));
    }
    return {};
  }

  /// Not valid if the settings name no whole job.
  std::shared_future<void> begin_whole_job(const control::Invitation& beside) {
    if (settings_.root.empty() || settings_.size == 0) return {};
    const control::Invitation invitation = join::invitation_at(
        join::parse_root(settings_.root), control::kAnyRank, settings_.size, settings_.token);
    if (invitation.host == beside.host && invitation.port == beside.port) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("the id and MESHCCL_ROOT both name {}; give each a port of its own",
                              settings_.root));
    }
    const std::lock_guard lock(mutex_);
    if (!whole_job_.valid()) {
      const auto joined = std::make_shared<std::promise<void>>();
      Options options = options_;
      if (options.log) {
        joining_log_ = std::make_shared<LentLog>(options.log);
        options.log = std::bind_front(&LentLog::write, joining_log_);
      }
      // Nothing can interrupt a join, so the pool's destructor must not wait for this thread.
      std::thread([self = shared_from_this(), invitation, options, joined] {
        self->join_whole_job(invitation, options, *joined);
      }).detach();
      whole_job_ = joined->get_future();
    }
    return whole_job_;
  }

  void join_whole_job(const control::Invitation& invitation, const Options& options,
                      std::promise<void>& joined) {
    try {
      PooledJob made;
      const auto take_roster = [&](control::Meeting& meeting) {
        made.name = name_of_meeting(meeting);
        made.roster = meeting.gather(name_);
        return false;
      };
      made.world = open(*join::join_unless(invitation, settings_, options, take_roster));
      const Roster roster = made.roster;
      keep(std::move(made));
      const std::lock_guard lock(mutex_);
      whole_roster_ = roster;
      joining_log_ = nullptr;  // The job's communicators may outlive the pool, and keep the log.
      joined.set_value();
    } catch (const std::exception& error) {
      const auto* ours = dynamic_cast<const Error*>(&error);
      const std::lock_guard lock(mutex_);
      whole_job_ = {};  // The next communicator tries again.
      joined.set_exception(std::make_exception_ptr(
          Error(ours != nullptr ? ours->code() : ErrorCode::System,
                fmt::format("cannot join the job of MESHCCL_ROOT={} and MESHCCL_SIZE={}: {}",
                            settings_.root, settings_.size, error.what()))));
    }
  }

  void warn_of_management_network(const std::string& idle_port, const os::Log& log) const {
    log(LogLevel::Warn,
        fmt::format("THE MANAGEMENT NETWORK CARRIES THIS COMMUNICATOR'S DATA, which is slow: no "
                    "cables join its ranks, and ports such as {} lead to hosts outside it. Fix: "
                    "{}, so that those hosts relay",
                    idle_port,
                    settings_.root.empty() || settings_.size == 0
                        ? "give every process MESHCCL_ROOT=HOST:PORT and MESHCCL_SIZE=the number "
                          "of processes"
                        : "start all processes together, with the same MESHCCL_ROOT"));
  }

  const Options options_;
  control::Settings settings_;
  const PoolName name_ = control::short_digest("pool", control::random_secret());

  std::mutex mutex_;  ///< Guards the rest. No job is left while it is held, since that can be slow.
  Jobs jobs_;
  std::shared_future<void> whole_job_;
  std::shared_ptr<LentLog> joining_log_;
  Roster whole_roster_;
  bool closed_ = false;
};

JobPool::JobPool(const Options& options) : state_(std::make_shared<State>(options)) {}

JobPool::~JobPool() { close(); }

void JobPool::close() { state_->close(); }

Communicator JobPool::from_id(const UniqueId& id, int rank, int size) {
  return state_->from_id(id, rank, size);
}

}  // namespace meshccl
