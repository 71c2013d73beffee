# Compiler settings, and the function that declares one layer of the library.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# The kernels are vectorised by hand, and -O3 takes half as long again to compile.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)  # A unity build makes one file of each target.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Fused multiply-adds would make plans and sums differ between x86-64 and aarch64.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # The first is a false alarm of GCC 12 on "text" + std::string. The second takes a source file in
  # a unity build for a header.
  add_compile_options(-Wno-restrict $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(MESHCCL_WERROR)
  add_compile_options(-Werror)
endif()
if(MESHCCL_POSIX_ONLY)
  add_compile_definitions(MESHCCL_POSIX_ONLY)
endif()
if(MESHCCL_FUZZ)
  # Counters alone cost so little that the same build can run the tests.
  add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)
endif()
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# meshccl_layer(NAME SOURCES glob... LINKS target...) makes the static library meshccl_NAME. A layer
# links only those below it, and its tests link only it, so a call upwards fails to link.
function(meshccl_layer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  if(NOT sources)
    add_library(meshccl_${name} INTERFACE)
    target_link_libraries(meshccl_${name} INTERFACE ${ARG_LINKS})
    return()
  endif()
  add_library(meshccl_${name} STATIC ${sources})
  target_link_libraries(meshccl_${name} PUBLIC ${ARG_LINKS})
endfunction()

# For code that no collective waits on: less optimisation, for a much quicker build.
function(meshccl_off_the_fast_path)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE $<IF:$<CONFIG:Release>,-O1,-O0>)
  endforeach()
endfunction()

# For code that calls CUDA's driver through dlsym. It declares the driver's enums as the ints that
# they are in the ABI, which UBSan would take for calls through the wrong type.
function(meshccl_calls_cuda target)
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endfunction()
