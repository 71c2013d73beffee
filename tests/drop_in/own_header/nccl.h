// Stands in for NVIDIA's header, so that the driver can be built with no download.
#pragma once

#include "integrations/nccl/drop_in/abi.h"

#define NCCL_CONFIG_INITIALIZER \
  { sizeof(ncclConfig_t), NCCL_API_MAGIC, 22809, NCCL_CONFIG_UNDEF_INT }
