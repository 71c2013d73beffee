# Any suite that defines link_makers() (see conformance.hpp) gains these cases by linking this.
add_library(transport_conformance OBJECT conformance.cpp)
target_compile_options(transport_conformance PRIVATE -O0)
target_link_libraries(transport_conformance PUBLIC meshccl_catch meshccl_transport)

meshccl_suite(transport GROUP quick LINKS transport_conformance)

# A build that has the RDMA headers would otherwise never compile what stands in for them.
add_library(transport_left_out OBJECT ${PROJECT_SOURCE_DIR}/lib/transport/left_out.cpp)
target_compile_definitions(transport_left_out PRIVATE MESHCCL_WITHOUT_VERBS MESHCCL_WITHOUT_FABRIC)
target_link_libraries(transport_left_out PRIVATE meshccl_transport)
