// Mail that travels on the job's channels.
#pragma once

#include <map>

#include "lib/os/waker.hpp"
#include "lib/runtime/driver.hpp"
#include "lib/runtime/mail.hpp"

namespace meshccl::runtime {

class ChannelMail final : public Mail {
 public:
  /// The payload is a piece of a letter's text.
  struct Frame {
    static constexpr std::uint8_t kKind = engine::kFirstRuntimeKind + 2;
    engine::GroupId no_group;
    std::uint64_t bytes_to_follow;
  };

  ChannelMail(engine::Engine& engine, Driver& driver) : engine_(engine), driver_(driver) {}

  void send(std::span<const Rank> ranks, std::string_view text) override;
  std::vector<Rank> present() override;
  int descriptor() const override { return waker_.descriptor(); }
  std::vector<Letter> take() override;

  /// The caller holds the engine's lock.
  void deliver(const transport::FrameHeader& header, const std::byte* payload);

 private:
  engine::Engine& engine_;
  Driver& driver_;
  os::Waker waker_;
  // The engine's lock guards these.
  std::map<Rank, std::string> begun_;
  std::vector<Letter> arrived_;
};

}  // namespace meshccl::runtime
