// The fake's state, and what tests do to it.
#include <sys/eventfd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "tests/fake_verbs/model.hpp"

namespace fake_verbs {
namespace {

void write_report() {
  const char* path = std::getenv("FAKE_VERBS_REPORT");
  std::FILE* file = path ? std::fopen(path, "a") : nullptr;
  if (!file) return;
  const Counters now = counters();
  std::fprintf(file,
               "{\"sends\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"bytes_sent\": %" PRIu64
               ", \"bytes_written\": %" PRIu64 ", \"registrations\": %" PRIu64
               ", \"sabotaged\": %" PRIu64 "}\n",
               now.sends, now.writes, now.bytes_sent, now.bytes_written, now.registrations,
               now.sabotaged);
  std::fclose(file);
}

}  // namespace

World& world() {
  // Never destroyed, since the wire thread runs until the process ends.
  static World* const instance = [] {
    auto* made = new World;
    made->gid_shift = ::getpid() % 5;  // So that the index differs between ranks.
    std::atexit(write_report);
    return made;
  }();
  return *instance;
}

int violation(const std::string& rule) {
  if (world().caught == nullptr) {
    std::fprintf(stderr, "fake verbs: broken rule: %s\n", rule.c_str());
    std::abort();
  }
  world().caught->push_back(rule);
  return EINVAL;
}

Descriptor make_bell() { return Descriptor(::eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)); }

void ring(const Descriptor& bell) { ::eventfd_write(bell.get(), 1); }

bool take_ring(int bell) {
  eventfd_t value = 0;
  return ::eventfd_read(bell, &value) == 0;
}

Counters counters() {
  const std::lock_guard lock(world().mutex);
  return world().counters;
}

std::vector<std::string> broken_rules(void (*body)()) {
  std::vector<std::string> rules;
  const auto catch_into = [](std::vector<std::string>* list) {
    const std::lock_guard lock(world().mutex);
    world().caught = list;
  };
  catch_into(&rules);
  body();
  catch_into(nullptr);
  return rules;
}

void move_gids() {
  {
    const std::lock_guard lock(world().mutex);
    world().gid_shift = (world().gid_shift + 3) % 7;
  }
  raise_event(IBV_EVENT_GID_CHANGE);
}

void raise_event(ibv_event_type event) {
  const std::lock_guard lock(world().mutex);
  if (event == IBV_EVENT_PORT_ERR || event == IBV_EVENT_PORT_ACTIVE) {
    world().ports_down = event == IBV_EVENT_PORT_ERR;
  }
  for (Context* context : world().contexts) {
    if (context->profile().thunderbolt) continue;
    context->async.events.push_back({.element = {.port_num = 1}, .event_type = event});
    ring(context->async.bell);
  }
}

void sabotage(Sabotage what, std::uint64_t skip) {
  const std::lock_guard lock(world().mutex);
  world().sabotage = what;
  world().sabotage_at = world().uc_messages + skip + 1;
}

void offer_channels(bool offered) {
  const std::lock_guard lock(world().mutex);
  world().apple_channels = offered;
}

void hold_destroys(bool held) {
  const std::lock_guard lock(world().mutex);
  world().destroys_held = held;
  world().destroys_released.notify_all();
}

void fail_resets(bool failing) {
  const std::lock_guard lock(world().mutex);
  world().resets_fail = failing;
}

}  // namespace fake_verbs
