// What the media words of a BSD interface mean. It needs no BSD header, so Linux can test it.
#pragma once

#include "lib/os/host.hpp"

namespace meshccl::os {

/// `status` and `active` are SIOCGIFMEDIA's answer. The numbers are those of <net/if_media.h>.
inline void apply_bsd_media(Interface& each, int status, int active) {
  constexpr int kStatusIsValid = 0x1, kLinkIsActive = 0x2;
  constexpr int kTypeMask = 0xe0, kWireless = 0x80;
  // There, IFF_RUNNING stays set with no cable in.
  if ((status & kStatusIsValid) != 0) each.carrier = (status & kLinkIsActive) != 0;
  each.wireless = (active & kTypeMask) == kWireless;
}

}  // namespace meshccl::os
