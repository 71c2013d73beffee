if(NOT TARGET nccl_drop_in)
  return()
endif()

# A program that knows only NCCL and CUDA. test_nvidia.py builds it again, on NVIDIA's headers and
# library. It has no path to a driver, so that it can run on the fake or on a real one.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(drop_in_driver ${sources})
target_compile_options(drop_in_driver PRIVATE -O1)
target_include_directories(drop_in_driver PRIVATE own_header)
target_link_libraries(drop_in_driver PRIVATE nccl_drop_in fake_cuda Threads::Threads
                      ${CMAKE_DL_LIBS})
set_target_properties(drop_in_driver PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH $ORIGIN/../lib/nccl)
