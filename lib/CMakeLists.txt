# The library's threads may run on while the process exits, so no static may have a destructor.
if(NOT APPLE)
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wexit-time-destructors>)
endif()

# Each folder is a target and a namespace, and includes only the folders above it here.
meshccl_layer(os SOURCES os/*.cpp LINKS fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(os/linux_tcp.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Highway's headers alone (see reduce/vector.cpp), whose target pragmas must stay in that file.
meshccl_layer(reduce SOURCES reduce/*.cpp)
target_include_directories(meshccl_reduce SYSTEM PRIVATE ${hwy_INCLUDE_DIRS})
set_source_files_properties(reduce/vector.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set(transports shm tcp queue)
foreach(optional verbs fabric)
  string(TOUPPER ${optional} name)
  if(MESHCCL_HAS_${name})
    list(APPEND transports ${optional})
    message(NOTICE "Building with the ${optional} transport")
  else()
    list(APPEND left_out MESHCCL_WITHOUT_${name})
    message(NOTICE "Leaving the ${optional} transport out, since its header was not found")
  endif()
endforeach()
list(TRANSFORM transports REPLACE "^.+$" "transport/\\0/*.cpp")
meshccl_layer(transport SOURCES transport/*.cpp ${transports} LINKS meshccl_os)
target_compile_definitions(meshccl_transport PRIVATE ${left_out})
meshccl_layer(channel SOURCES channel/*.cpp LINKS meshccl_algorithms meshccl_os)
meshccl_layer(engine SOURCES engine/*.cpp LINKS meshccl_channel meshccl_reduce)
meshccl_layer(runtime SOURCES runtime/*.cpp LINKS meshccl_engine)
meshccl_layer(control SOURCES control/*.cpp LINKS meshccl_algorithms meshccl_os PkgConfig::sodium)
meshccl_layer(discovery SOURCES discovery/*.cpp
              LINKS meshccl_control meshccl_inventory meshccl_transport)
meshccl_layer(join SOURCES join/*.cpp LINKS meshccl_runtime meshccl_discovery)
meshccl_layer(api SOURCES api/*.cpp LINKS meshccl_runtime meshccl_join)
meshccl_layer(cuda SOURCES cuda/*.cpp LINKS meshccl_api)
meshccl_calls_cuda(meshccl_cuda)
meshccl_calls_cuda(meshccl_runtime)
# The kernel is embedded as PTX, which scripts/ptx makes from courier.cu.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cuda/courier.ptx)
file(READ cuda/courier.ptx courier_ptx)
file(CONFIGURE OUTPUT embedded/lib/cuda/courier_ptx.hpp @ONLY CONTENT
     "#pragma once\nconstexpr char kCourierPtx[] = R\"ptx(@courier_ptx@)ptx\";\n")
target_include_directories(meshccl_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)

# The shipped library: the API's objects, and what they need from the layers below. It stays loaded
# once opened, since its thread may outlive a dlclose.
add_library(meshccl SHARED $<TARGET_OBJECTS:meshccl_api> $<TARGET_OBJECTS:meshccl_cuda>)
add_library(meshccl::meshccl ALIAS meshccl)
target_link_libraries(meshccl PRIVATE meshccl_api)
target_include_directories(meshccl INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(meshccl PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR})
if(NOT APPLE)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
  target_link_options(meshccl PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed
                      LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
  set_target_properties(meshccl PROPERTIES LINK_DEPENDS ${exports})
endif()
meshccl_off_the_fast_path(meshccl_control meshccl_discovery meshccl_join)
