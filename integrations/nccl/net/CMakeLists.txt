# libnccl-net-meshccl.so links the shared library, so it can use nothing but the public API. It
# stays loaded when NCCL closes it, because other ranks may be relaying through this one.
add_library(nccl-net-meshccl MODULE connection.cpp mesh.cpp plugin.cpp protocols.cpp)
target_link_libraries(nccl-net-meshccl PRIVATE meshccl::meshccl)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(nccl-net-meshccl PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(nccl-net-meshccl PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
install(TARGETS nccl-net-meshccl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
