# The fake CUDA driver. Every build makes it, so that the GPU path can be tried without a GPU. It
# lies in a folder of its own, where only a program that asks for it finds it, and is never
# installed.
add_library(fake_cuda SHARED calls.cpp capture.cpp contexts.cpp copies.cpp graphs.cpp kernels.cpp
            memory.cpp polling.cpp streams.cpp tasks.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/fake_cuda)
target_include_directories(fake_cuda PUBLIC include)
# The kernel reads any buffer as wide words. The fake's threads outlive a dlclose.
target_compile_options(fake_cuda PRIVATE -O1 -fno-strict-aliasing)
target_link_options(fake_cuda PRIVATE LINKER:-z,nodelete)
target_link_libraries(fake_cuda PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
