# Everything comes from the distribution. libibverbs and libfabric are needed only as headers.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

# A transport is left out if its header is missing.
include(CheckIncludeFileCXX)
check_include_file_cxx(infiniband/verbs.h MESHCCL_HAS_VERBS)
check_include_file_cxx(rdma/fabric.h MESHCCL_HAS_FABRIC)
