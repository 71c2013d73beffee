cmake_minimum_required(VERSION 3.22)
project(meshccl VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Collective communication for directly cabled clusters")

option(MESHCCL_TESTS "Build the tests, examples and micro-benchmarks" OFF)
option(MESHCCL_WERROR "Treat warnings as errors" OFF)
option(MESHCCL_POSIX_ONLY "Use no Linux-only call in the library, as on other systems" OFF)
option(MESHCCL_FUZZ "Build the fuzzers; needs clang and -fsanitize=address" OFF)

include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(topology)
add_subdirectory(algorithms)
add_subdirectory(lib)
add_subdirectory(perf)
add_subdirectory(tools)
include(cmake/Install.cmake)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_subdirectory(integrations/nccl)
endif()

if(MESHCCL_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
