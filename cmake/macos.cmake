# Cross-compiles for macOS on arm64 with zig, against what .ci/macos-root put into MACOS_ROOT. This
# only checks that the source compiles and links; tests/macos/include says why it cannot be run.
set(CMAKE_SYSTEM_NAME Darwin)
# CMake runs sw_vers to learn whether the system has run paths.
set(ENV{PATH} "${MACOS_ROOT}/tools:$ENV{PATH}")
set(CMAKE_SYSTEM_PROCESSOR arm64)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES MACOS_ROOT)
set(CMAKE_C_COMPILER ${MACOS_ROOT}/tools/cc)
set(CMAKE_CXX_COMPILER ${MACOS_ROOT}/tools/c++)
set(CMAKE_AR ${MACOS_ROOT}/tools/ar)
set(CMAKE_RANLIB ${MACOS_ROOT}/tools/ranlib)
find_program(CMAKE_INSTALL_NAME_TOOL NAMES llvm-install-name-tool llvm-install-name-tool-14)

set(CMAKE_FIND_ROOT_PATH ${MACOS_ROOT})
set(CMAKE_PREFIX_PATH /)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${MACOS_ROOT}/lib/pkgconfig)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES
    ${MACOS_ROOT}/include ${CMAKE_CURRENT_LIST_DIR}/../tests/macos/include)
