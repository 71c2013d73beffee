// What the ranks of a running job do when they meet: look at the cables again, and take on what has
// changed.
#pragma once

#include <optional>

#include "lib/discovery/detect.hpp"
#include "lib/discovery/known_wiring.hpp"
#include "lib/join/channel_meeting.hpp"
#include "lib/join/link_connector.hpp"

namespace meshccl::runtime {
class Context;
}

namespace meshccl::join {

class Rewiring {
 public:
  /// `setup` is what the connector was started with.
  Rewiring(control::Settings settings, std::vector<discovery::RankCard> cards,
           discovery::KnownWiring wiring, std::shared_ptr<const Network> network,
           const ConnectorSetup& setup);

  const control::Secret& job_key() const { return agreed_.changes.key; }
  bool uses_rdma() const { return agreed_.changes.rdma != nullptr; }
  /// Collective. If it throws on any rank, the ranks may differ until they have met again.
  discovery::Survey run(ChannelMeeting& meeting, runtime::Context& context,
                        UpdatableConnector& connector);

 private:
  struct State {
    discovery::KnownWiring wiring;
    std::shared_ptr<const Network> network;
    ConnectorSetup changes;
    std::vector<std::string> news = {};  ///< For the log.
    std::uint64_t number = 0;
  };

  discovery::Survey look(ChannelMeeting& meeting, runtime::Context& context) const;
  State prepare(ChannelMeeting& meeting, const discovery::Survey& survey) const;
  void commit(runtime::Context& context, UpdatableConnector& connector);

  control::Settings settings_;
  std::vector<discovery::RankCard> cards_;
  std::shared_ptr<const Network> first_network_;
  State agreed_;
  /// A rank commits only once it knows that all have prepared. One that missed that word commits at
  /// the next meeting, when it sees that another has.
  std::optional<State> prepared_;
};

}  // namespace meshccl::join
