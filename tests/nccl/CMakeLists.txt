if(NOT TARGET nccl-net-meshccl)
  return()
endif()

meshccl_suite(nccl_net GROUP quick
              SOURCES *_test.cpp ${PROJECT_SOURCE_DIR}/integrations/nccl/net/protocols.cpp)

# The test_*.py here run it. It is optimised, since it also times the plugin.
add_executable(nccl_harness contract.cpp harness.cpp measure.cpp net.cpp proxy.cpp traffic.cpp)
target_compile_options(nccl_harness PRIVATE -O1)
target_compile_definitions(nccl_harness PRIVATE
                           MESHCCL_BUILT_PLUGIN="$<TARGET_FILE:nccl-net-meshccl>")
target_link_libraries(nccl_harness PRIVATE meshccl::meshccl Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(nccl_harness nccl-net-meshccl)
