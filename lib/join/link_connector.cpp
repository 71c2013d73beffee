// An attempt is one proved connection per lane. The lower rank of a link rules on attempts, from
// either end, and numbers those that it accepts. It turns down one that was dialled without knowing
// of the latest, so two ends that dial at once get a single link, which lossless links need.
#include "lib/join/link_connector.hpp"

#include <fmt/format.h>
#include <net/if.h>

#include <atomic>
#include <cerrno>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "lib/control/gate.hpp"
#include "lib/control/messages.hpp"
#include "lib/join/link_setup.hpp"
#include "lib/join/port_watch.hpp"
#include "lib/os/waker.hpp"
#include "lib/transport/tcp/tcp_link.hpp"

namespace meshccl::join {
namespace {

struct LinkAttempt {
  LinkId id = 0;
  std::uint64_t number = 0;
  bool outgoing = false;
  std::uint64_t known_epoch = 0;
  os::Deadline connect_by{}, finish_by{};
  std::vector<control::Caller> callers = {};       ///< Until all are accepted.
  std::vector<control::MessageStream> lanes = {};  ///< Then these.
  bool overruled = false;  ///< The peer's own attempt should arrive instead.
  bool doubting = false;   ///< Refused, and asking for a second opinion.
  bool over = false;

  bool has_every_lane() const {
    return !lanes.empty() &&
           std::all_of(lanes.begin(), lanes.end(),
                       [](const control::MessageStream& lane) { return lane.descriptor() >= 0; });
  }
};

// Shared memory and RDMA block while they set up, so each gets a short-lived thread.
struct LinkBuilder {
  LinkId id = 0;
  std::uint64_t epoch = 0;
  os::Descriptor interrupter;  ///< A copy of its socket; shutting it down ends the waits.
  transport::Connection result;
  std::atomic<bool> done = false;
  std::thread thread;
};

std::vector<std::string> ports_of(const ConnectorSetup& setup) {
  std::vector<std::string> ports;
  for (const auto& [id, path] : setup.paths) {
    if (!path.route.to.ip.is_loopback()) ports.push_back(path.endpoint.interface);
  }
  return ports;
}

class LinkConnector final : public UpdatableConnector {
 public:
  explicit LinkConnector(ConnectorSetup setup)
      : setup_(std::move(setup)),
        gate_(setup_.key, transport::kLanes.size() * setup_.paths.size(),
              [this](const std::string& line) { setup_.log(LogLevel::Debug, line); }) {
    for (os::Descriptor& listener : setup_.listeners) gate_.listen_on(std::move(listener));
    if (setup_.local_listener) gate_.listen_on(setup_.local_listener->take_socket());
    if (!setup_.paths.empty()) thread_ = std::thread([this] { run(); });
  }

  ~LinkConnector() override {
    stopping_ = true;
    waker_.wake();
    if (thread_.joinable()) thread_.join();
    for (LinkBuilder& builder : builders_) ::shutdown(builder.interrupter.get(), SHUT_RDWR);
    for (LinkBuilder& builder : builders_) builder.thread.join();
  }

  void dial(LinkId id) override {
    std::unique_lock lock(mutex_);
    if (setup_.paths.count(id) == 0) {
      lock.unlock();
      return publish({id, nullptr, fmt::format("link {} is not one of this rank's", id)});
    }
    const auto is_it = [&](const transport::Connection& each) {
      return each.id == id && each.link;
    };
    if (std::any_of(ready_.begin(), ready_.end(), is_it)) return;
    if (wanted_.insert(id).second) waker_.wake();
  }

  std::vector<transport::Connection> take() override {
    const std::lock_guard lock(mutex_);
    return std::exchange(ready_, {});
  }

  // Under a lock of its own, so that the old function is not running once this returns.
  void on_ready(std::function<void()> notify) override {
    const std::lock_guard lock(notify_mutex_);
    notify_ = std::move(notify);
    std::unique_lock state(mutex_);
    const bool waiting = !ready_.empty();
    state.unlock();
    if (waiting && notify_) notify_();
  }

  std::shared_ptr<void> register_memory(void* data, std::size_t bytes) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<transport::RdmaTransport> rdma = setup_.rdma;
    lock.unlock();
    return rdma ? rdma->register_memory(data, bytes) : nullptr;
  }

  void update(ConnectorSetup changes) override {
    const std::lock_guard lock(mutex_);
    updates_.push_back(std::move(changes));
    waker_.wake();
  }

 private:
  const LinkPath& path_of(LinkId id) const { return setup_.paths.at(id); }
  bool rules_on(LinkId id) const { return setup_.rank < path_of(id).peer; }
  std::size_t lanes_of(LinkId id) const { return path_of(id).medium == Medium::Tcp ? 2 : 1; }
  // Connecting needs only the peer's kernel; the rest needs its process to get a core.
  std::chrono::milliseconds connect_limit() const {
    return std::chrono::milliseconds(800 + 50 * setup_.ranks);
  }
  std::chrono::milliseconds finish_limit() const {
    return std::chrono::milliseconds(1500 + 250 * setup_.ranks);
  }

  // A failure goes only to an end that asked.
  void publish(transport::Connection connection) {
    {
      const std::lock_guard lock(mutex_);
      const bool asked = (!connection.unplugged && wanted_.erase(connection.id) != 0) ||
                         setup_.paths.count(connection.id) == 0;
      if (!asked && !connection.link && !connection.unplugged) return;
      ready_.push_back(std::move(connection));
    }
    const std::lock_guard lock(notify_mutex_);
    if (notify_) notify_();
  }

  void run() {
    while (!stopping_) {
      try {
        step();
      } catch (const std::exception& error) {
        setup_.log(LogLevel::Error, fmt::format("while connecting links: {}", error.what()));
        for (LinkAttempt& attempt : attempts_) give_up(attempt, error.what());
        attempts_.clear();
      }
    }
  }

  void step() {
    waker_.clear();
    for (const PortWatch::Change& change : ports_.take_changes()) act_on(change);
    for (ConnectorSetup& changes : take_updates()) apply(changes);
    collect_builders();
    for (control::Admission& admission : gate_.advance()) admit(std::move(admission));
    start_dials();
    for (LinkAttempt& attempt : attempts_) {
      if (!attempt.over) advance(attempt);
    }
    attempts_.remove_if([](const LinkAttempt& attempt) { return attempt.over; });

    os::Waiter waiter;
    waiter.watch(waker_.descriptor());
    gate_.watch(waiter);
    ports_.watch(waiter);
    for (const LinkAttempt& attempt : attempts_) {
      for (const control::Caller& caller : attempt.callers) caller.watch(waiter);
      if (attempt.has_every_lane() && !attempt.overruled) attempt.lanes.front().watch(waiter);
      waiter.until(is_connecting(attempt) ? attempt.connect_by : attempt.finish_by);
    }
    if (!stopping_) waiter.wait();
  }

  std::vector<ConnectorSetup> take_updates() {
    const std::lock_guard lock(mutex_);
    return std::exchange(updates_, {});
  }

  void apply(ConnectorSetup& changes) {
    for (os::Descriptor& listener : changes.listeners) gate_.listen_on(std::move(listener));
    setup_.listener_on.merge(changes.listener_on);
    ports_.add(ports_of(changes));
    for (const auto& [id, path] : changes.paths) {
      if (!setup_.paths.contains(id) || path_of(id).medium == path.medium) continue;
      attempts_.remove_if([id = id](const LinkAttempt& attempt) { return attempt.id == id; });
      const std::string news = path.medium == Medium::Rdma ? "RDMA now works" : "RDMA has failed";
      setup_.log(LogLevel::Warn,
                 fmt::format("{} to {}, so that link changes to {}", news, path.name,
                             path.medium == Medium::Rdma ? "it" : "TCP; run `meshccl doctor`"));
      publish({id, nullptr, "it is changing its transport", false, true});
    }
    const std::lock_guard lock(mutex_);
    for (auto& [id, path] : changes.paths) setup_.paths[id] = std::move(path);
    setup_.rdma = changes.rdma;
  }

  void act_on(const PortWatch::Change& change) {
    const std::uint32_t index = ::if_nametoindex(change.port.c_str());
    for (auto& [id, path] : setup_.paths) {
      if (path.endpoint.interface != change.port) continue;
      if (!change.fault.empty()) publish({id, nullptr, change.fault, false, true});
      if (change.is_new && path.route.device == change.port) path.route.to.scope = index;
    }
    const auto old = setup_.listener_on.find(change.port);
    if (!change.is_new || old == setup_.listener_on.end()) return;
    // Peers know the port number. If the old listener could not be bound to its device, it still
    // works, and this one fails.
    os::Descriptor listener =
        os::listen_tcp({{}, os::local_address(old->second).port}, change.port);
    if (!listener) return;
    gate_.stop_listening_on(std::exchange(old->second, listener.get()));
    gate_.listen_on(std::move(listener));
  }

  static bool is_connecting(const LinkAttempt& attempt) {
    return std::any_of(attempt.callers.begin(), attempt.callers.end(),
                       [](const control::Caller& caller) {
                         return caller.state() == control::Caller::State::Connecting;
                       });
  }

  void start_dials() {
    std::unique_lock lock(mutex_);
    std::set<LinkId> ids = wanted_;
    lock.unlock();
    for (const LinkAttempt& attempt : attempts_) {
      if (attempt.outgoing) ids.erase(attempt.id);
    }
    for (const LinkBuilder& builder : builders_) ids.erase(builder.id);
    for (const LinkId id : ids) {
      const LinkPath& path = path_of(id);
      LinkAttempt& attempt = attempts_.emplace_back(
          LinkAttempt{id, ++attempts_made_, true, epochs_[id], os::deadline_in(connect_limit()),
                      os::deadline_in(finish_limit())});
      for (std::size_t lane = 0; lane < lanes_of(id); ++lane) {
        const std::string claim = control::encode(
            control::LinkClaim{id, setup_.rank, attempt.number, static_cast<std::uint8_t>(lane),
                               attempt.known_epoch, static_cast<std::uint8_t>(path.medium)});
        attempt.callers.emplace_back(path.medium == Medium::Shm ? os::connect_local(path.local_tag)
                                                                : os::connect_tcp(path.route),
                                     setup_.key, claim);
      }
    }
  }

  void admit(control::Admission admission) {
    const auto claim = control::decode<control::LinkClaim>(admission.claim);
    if (setup_.paths.count(claim.link) == 0 || path_of(claim.link).peer != claim.rank ||
        Medium{claim.medium} != path_of(claim.link).medium || claim.lane >= lanes_of(claim.link)) {
      return;
    }
    auto attempt = std::find_if(attempts_.begin(), attempts_.end(), [&](const LinkAttempt& each) {
      return !each.outgoing && each.id == claim.link && each.number == claim.attempt;
    });
    if (attempt == attempts_.end()) {
      attempt = attempts_.insert(attempt, {claim.link, claim.attempt, false, claim.epoch});
      attempt->finish_by = os::deadline_in(finish_limit());
      attempt->lanes.resize(lanes_of(claim.link));
    }
    attempt->lanes[claim.lane] = std::move(admission.stream);
  }

  void give_up(LinkAttempt& attempt, const std::string& cause, bool refused = false) {
    if (std::exchange(attempt.over, true) || !attempt.outgoing) return;
    // A firewall refuses too, and so does a stranger that has the peer's address on this side of a
    // translation. So only a peer that has been at its address before is taken for gone.
    const LinkPath& path = path_of(attempt.id);
    publish({attempt.id, nullptr, fmt::format("cannot connect to {}: {}", path.name, cause),
             refused && (path.medium == Medium::Shm || path.route.to.ip.is_loopback() ||
                         found_at_address_.contains(path.peer))});
  }

  // A listener that is bound to one device refuses what comes in by another, as it does once a
  // cable has been moved. That must not pass for the peer's death.
  void doubt_refusal(LinkAttempt& attempt) {
    const os::SocketAddress& other = path_of(attempt.id).second_opinion;
    if (!other.ip) return give_up(attempt, os::describe_errno(ECONNREFUSED), true);
    attempt.doubting = true;
    attempt.callers.clear();
    attempt.callers.emplace_back(os::connect_tcp({other}), setup_.key,
                                 control::encode(control::LinkClaim{.rank = -1}));
    settle_doubt(attempt);
  }

  void settle_doubt(LinkAttempt& attempt) {
    control::Caller& caller = attempt.callers.front();
    const control::Caller::State state = caller.advance();
    if (state == control::Caller::State::Connecting && !os::has_passed(attempt.connect_by)) return;
    const bool listens = state != control::Caller::State::Connecting && caller.connect_error() == 0;
    give_up(attempt,
            listens ? "it is alive but refuses this way in; was the cable moved to another port?"
                    : os::describe_errno(ECONNREFUSED),
            !listens);
  }

  void advance_callers(LinkAttempt& attempt) {
    std::size_t accepted = 0;
    for (control::Caller& caller : attempt.callers) {
      const control::Caller::State state = caller.advance();
      if (caller.connect_error() == ECONNREFUSED) return doubt_refusal(attempt);
      if (state == control::Caller::State::Failed) return give_up(attempt, caller.failure());
      if (state == control::Caller::State::Accepted) ++accepted;
    }
    if (is_connecting(attempt) && os::has_passed(attempt.connect_by)) {
      return give_up(attempt, "no answer; is the cable plugged in, and the firewall open?");
    }
    if (accepted < attempt.callers.size()) return;
    for (control::Caller& caller : attempt.callers) attempt.lanes.push_back(caller.take_stream());
    attempt.callers.clear();
  }

  void advance(LinkAttempt& attempt) {
    if (attempt.doubting) return settle_doubt(attempt);
    if (!attempt.callers.empty()) advance_callers(attempt);
    if (!attempt.over && attempt.has_every_lane() && !attempt.overruled) {
      rules_on(attempt.id) ? rule(attempt) : hear_ruling(attempt);
    }
    if (os::has_passed(attempt.finish_by)) give_up(attempt, "its process does not answer");
  }

  void rule(LinkAttempt& attempt) {
    std::uint64_t& epoch = epochs_[attempt.id];
    const bool accepted = attempt.known_epoch == epoch;
    attempt.lanes.front().send(
        control::encode(control::LinkRuling{accepted, accepted ? ++epoch : epoch}));
    accepted ? build(attempt) : give_up(attempt, "a newer connection took its place");
  }

  void hear_ruling(LinkAttempt& attempt) {
    control::MessageStream& stream = attempt.lanes.front();
    const std::optional<std::string> message = stream.receive();
    if (stream.broken()) give_up(attempt, stream.failure());
    if (!message) return;
    const auto ruling = control::decode<control::LinkRuling>(*message);
    epochs_[attempt.id] = std::max(epochs_[attempt.id], ruling.epoch);
    if (ruling.accepted && ruling.epoch == epochs_[attempt.id]) return build(attempt);
    attempt.overruled = true;
  }

  void build(LinkAttempt& attempt) {
    const LinkId id = attempt.id;
    // An incoming attempt may be newer than this one; its ruling will tell.
    for (LinkAttempt& other : attempts_) {
      if (other.id == id && other.outgoing && other.known_epoch < epochs_[id]) other.over = true;
    }
    const LinkPath& path = path_of(id);
    if (os::remote_address(attempt.lanes.front().descriptor()).ip == path.route.to.ip) {
      found_at_address_.insert(path.peer);
    }
    if (path.medium == Medium::Tcp) {
      publish({id, transport::make_tcp_link(attempt.lanes[0].release(), attempt.lanes[1].release(),
                                            path.speed)});
    } else {
      start_builder(id, std::move(attempt.lanes.front()));
    }
    attempt.over = true;
  }

  void start_builder(LinkId id, control::MessageStream stream) {
    // Built apart, so that a failure to start the thread leaves nothing in the list.
    std::list<LinkBuilder> single(1);
    LinkBuilder& builder = single.front();
    builder.id = builder.result.id = id;
    builder.epoch = epochs_[id];
    builder.interrupter = os::copy_socket(stream.descriptor());
    builder.thread = std::thread([this, &builder, stream = std::move(stream), path = path_of(id),
                                  setup = setup_.without_links()]() mutable {
      try {
        builder.result.link = set_up_link(setup, path, std::move(stream));
      } catch (const std::exception& error) {
        builder.result.error = fmt::format("cannot connect to {}: {}", path.name, error.what());
      }
      builder.done = true;
      waker_.wake();
    });
    builders_.splice(builders_.end(), single);
  }

  void collect_builders() {
    builders_.remove_if([this](LinkBuilder& builder) {
      if (!builder.done) return false;
      builder.thread.join();
      if (builder.epoch == epochs_[builder.id]) publish(std::move(builder.result));
      return true;
    });
  }

  ConnectorSetup setup_;  ///< Only the thread changes it: its paths and transport, under mutex_.
  os::Waker waker_;
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;
  std::set<LinkId> wanted_;  ///< Dialled and not yet answered.
  std::vector<transport::Connection> ready_;
  std::vector<ConnectorSetup> updates_;
  std::mutex notify_mutex_;
  std::function<void()> notify_;

  // The thread's own.
  control::Gate gate_;
  PortWatch ports_{ports_of(setup_)};
  std::list<LinkAttempt> attempts_;
  std::list<LinkBuilder> builders_;
  std::map<LinkId, std::uint64_t> epochs_;
  std::set<Rank> found_at_address_;
  std::uint64_t attempts_made_ = 0;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<UpdatableConnector> start_connector(ConnectorSetup setup) {
  return std::make_unique<LinkConnector>(std::move(setup));
}

}  // namespace meshccl::join
