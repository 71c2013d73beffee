// One rank's connection to the root, for as long as the job is joining.
#pragma once

#include <functional>
#include <thread>

#include "lib/control/gathering.hpp"
#include "lib/control/messages.hpp"
#include "lib/control/stream.hpp"
#include "lib/os/log.hpp"

namespace meshccl::control {

/// Where the root is, and who this rank is.
struct Invitation {
  int rank = kAnyRank;
  int size = 1;
  Secret key{};
  /// A root that a rank is yet to start. It is rank 0's to start or, if ranks are handed out, that
  /// of the first process on that host.
  std::string host = {};
  std::uint16_t port = 0;
  /// Or the addresses of a root that is running, best first.
  std::vector<os::SocketAddress> addresses = {};
};

class Meeting final : public Gathering {
 public:
  /// Returns once every rank has arrived. A `limit` of zero waits for ever.
  Meeting(const Invitation& invitation, std::chrono::milliseconds limit, const os::Log& log);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const Secret& job_key() const override { return job_key_; }
  /// The two ends of the connection to the root; no address for the root's own rank.
  const os::SocketAddress& own_address() const { return own_address_; }
  const os::SocketAddress& root_address() const { return root_address_; }
  /// This rank's address as the root saw it. It differs if something between them translates.
  const os::IpAddress& seen_as() const { return seen_as_; }

  /// A barrier after which the root is gone.
  void finish();
  /// Not collective: tells the others why this rank gives up.
  void report_failure(ErrorCode code, const std::string& text);

 private:
  struct RootThread {
    std::thread thread;
    ~RootThread() {
      if (thread.joinable()) thread.join();
    }
  };

  std::vector<std::string> swap_parts(const std::string& mine, Chore* chore) override {
    return exchange(Note::Kind::Part, mine, chore);
  }
  void reach_root(const Invitation& invitation);
  std::vector<std::string> exchange(Note::Kind kind, const std::string& part, Chore* chore);
  Note await(Note::Kind kind, os::Deadline deadline, Chore* chore);

  os::Log log_;
  RootThread root_;  // Before the stream: the root ends once this rank has hung up.
  MessageStream stream_;
  int rank_, size_;
  std::chrono::milliseconds limit_;
  os::Deadline arrival_deadline_;
  Secret job_key_{};
  os::SocketAddress own_address_, root_address_;
  os::IpAddress seen_as_;
};

}  // namespace meshccl::control
