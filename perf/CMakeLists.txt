# bench/ is `meshccl bench`. The programs that compare and profile are built with the tests.
meshccl_layer(bench SOURCES bench/*.cpp LINKS meshccl_cuda)
meshccl_calls_cuda(meshccl_bench)

if(NOT MESHCCL_TESTS)
  return()
endif()

# Each NAME_bench.cpp holds Google Benchmark cases, and becomes bin/NAME_bench.
find_package(benchmark QUIET)
if(benchmark_FOUND)
  file(GLOB micro_benchmarks CONFIGURE_DEPENDS *_bench.cpp)
  foreach(source ${micro_benchmarks})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE meshccl_api benchmark::benchmark_main)
  endforeach()
endif()

# rig/ runs engines on cards that cost the processor nothing.
meshccl_layer(rig SOURCES rig/*.cpp LINKS meshccl_runtime meshccl_transport)
add_executable(processor_cost processor_cost.cpp)
target_compile_options(processor_cost PRIVATE -O3)  # So that its plain sum is vectorised.
target_link_libraries(processor_cost PRIVATE meshccl_rig meshccl_join)

add_executable(steady_load steady_load.cpp)
target_link_libraries(steady_load PRIVATE meshccl_bench)

# What perf/compare.py runs beside meshccl, and the floor again in one process with it.
add_executable(floor_allreduce peers/floor_allreduce.cpp)
target_compile_options(floor_allreduce PRIVATE -O3)  # So that its sum is vectorised in any build.
add_executable(beside_floor beside_floor.cpp)
target_compile_options(beside_floor PRIVATE -O3)
target_link_libraries(beside_floor PRIVATE meshccl)
pkg_check_modules(ompi QUIET IMPORTED_TARGET ompi-c)
if(ompi_FOUND)
  add_executable(mpi_allreduce peers/mpi_allreduce.cpp)
  target_compile_definitions(mpi_allreduce PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi_allreduce PRIVATE PkgConfig::ompi)
endif()

if(TARGET fake_cuda)
  add_executable(cuda_costs cuda_costs.cpp)
  target_link_libraries(cuda_costs PRIVATE meshccl fake_cuda)
endif()
