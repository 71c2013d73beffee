# libmeshccl-mpi.so links the shared library, so it can use nothing but the public API.
add_library(meshccl-mpi SHARED entry_points.cpp user_operators.cpp)
target_link_libraries(meshccl-mpi PRIVATE meshccl::meshccl)
if(APPLE)
  # It has one name on every system.
  set_target_properties(meshccl-mpi PROPERTIES SUFFIX .so INSTALL_RPATH @loader_path)
else()
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(meshccl-mpi PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  set_target_properties(meshccl-mpi PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN)
endif()
install(TARGETS meshccl-mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
