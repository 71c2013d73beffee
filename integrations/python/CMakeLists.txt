# The wheel. pip runs this project; it installs the library into a private prefix, builds the
# extension against that, as any other user would, and packs both.
cmake_minimum_required(VERSION 3.22)
project(meshccl_python LANGUAGES CXX)

set(MESHCCL_BUILD_DIR "" CACHE PATH "A finished build of meshccl to pack, in place of a new one")
set(prefix ${PROJECT_BINARY_DIR}/prefix)

function(run_cmake)
  execute_process(COMMAND ${CMAKE_COMMAND} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(library_build ${MESHCCL_BUILD_DIR})
if(NOT library_build)
  set(library_build ${PROJECT_BINARY_DIR}/library)
  run_cmake(-S ${PROJECT_SOURCE_DIR}/../.. -B ${library_build} -G ${CMAKE_GENERATOR}
            -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE}
            -DCMAKE_UNITY_BUILD=ON -DCMAKE_INSTALL_LIBDIR=lib)
  run_cmake(--build ${library_build})
endif()
file(REMOVE_RECURSE ${prefix})
run_cmake(--install ${library_build} --prefix ${prefix} --strip)

find_package(meshccl REQUIRED PATHS ${prefix} NO_DEFAULT_PATH)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN meshccl
                    native/array.cpp native/handle.cpp native/module.cpp native/streams.cpp)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE meshccl::meshccl)
set_target_properties(_core PROPERTIES UNITY_BUILD ON)
if(APPLE)
  set(binary_format MachO)
  set_target_properties(_core PROPERTIES INSTALL_RPATH @loader_path/lib)
else()
  set(binary_format Elf)
  find_program(PATCHELF patchelf REQUIRED)
  set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  # With DT_RPATH, another libmeshccl on LD_LIBRARY_PATH cannot stand in for this one.
  target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
endif()

install(TARGETS _core LIBRARY DESTINATION meshccl)
install(FILES src/_meshccl_autoload.py DESTINATION .)
install(CODE "
  set(prefix [[${prefix}]])
  set(library_dir [[$<TARGET_FILE_DIR:meshccl::meshccl>]])
  set(PATCHELF [[${PATCHELF}]])
  set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])")
install(SCRIPT Bundle${binary_format}.cmake)
