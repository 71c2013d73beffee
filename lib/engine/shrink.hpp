// Makes a group of the members that remain of another, which may have failed.
#pragma once

#include "lib/engine/engine.hpp"
#include "lib/engine/survivor_agreement.hpp"

namespace meshccl::engine {

/// Keeps the members that the caller names, and waits for nobody. The new group fails if one of
/// them names others. Throws if this rank was evicted, unless it keeps a majority.
Group& shrink(Engine& engine, Group& parent, const MemberSet& kept);

/// Keeps the members that all the living agree on. The engine must be driven meanwhile.
class AgreedShrink {
 public:
  AgreedShrink(Engine& engine, Group& parent);
  ~AgreedShrink();

  /// Acts on the frames that have arrived and the deaths that have been found. True once decided.
  bool advance();
  /// Throws if there is no decision yet, or if those who remain are no majority.
  Group& result();

 private:
  Engine& engine_;
  Group& parent_;
  SurvivorAgreement agreement_;
  bool decided_ = false;
};

}  // namespace meshccl::engine
