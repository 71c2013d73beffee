add_library(meshccl_sim STATIC ${PROJECT_SOURCE_DIR}/tests/support/sim_cluster.cpp workload.cpp)
target_link_libraries(meshccl_sim PUBLIC meshccl_runtime)

meshccl_suite(engine GROUP quick LINKS meshccl_sim)
