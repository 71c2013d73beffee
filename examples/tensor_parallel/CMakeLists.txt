# A project of its own, which uses an installed meshccl:
#   cmake -S examples/tensor_parallel -B build-example -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(tensor_parallel LANGUAGES CXX)

find_package(meshccl REQUIRED)

add_executable(mlp_layer mlp_layer.cpp)
target_compile_features(mlp_layer PRIVATE cxx_std_20)
target_link_libraries(mlp_layer PRIVATE meshccl::meshccl)

option(WITH_CUDA "Also build the example on GPU buffers" OFF)
if(WITH_CUDA)
  enable_language(CUDA)
  add_executable(gpu_all_reduce gpu_all_reduce.cu)
  target_compile_options(gpu_all_reduce PRIVATE -std=c++20)  # cuda_std_20 needs CMake 3.25.2.
  target_link_libraries(gpu_all_reduce PRIVATE meshccl::meshccl)
endif()
