# libnccl.so.2 links the shared library, so it can use nothing but the public API. It lies in a
# folder of its own, where it shadows NVIDIA's only for a program that asks for it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(nccl_drop_in SHARED ${sources})
target_link_libraries(nccl_drop_in PRIVATE meshccl::meshccl fmt::fmt Threads::Threads
                      ${CMAKE_DL_LIBS})
set_target_properties(nccl_drop_in PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nccl
                      INSTALL_RPATH $ORIGIN/../..)

# NCCL gives each function but one a second name, for profilers that wrap the first.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS exports.txt)
file(STRINGS exports.txt names)
set(exported ${names})
list(REMOVE_ITEM names ncclResetDebugInitInternal)
foreach(name ${names})
  list(APPEND exported p${name})
  target_link_options(nccl_drop_in PRIVATE LINKER:--defsym=p${name}=${name})
endforeach()
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ${exported}; local: *; };\n")
# It stays loaded once opened, because other ranks may be relaying through this one.
target_link_options(nccl_drop_in PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(nccl_drop_in PROPERTIES LINK_DEPENDS ${exports})

install(TARGETS nccl_drop_in LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/meshccl/nccl)
