# It finds the fake driver by its run path. test_on_gpu.py preloads the real one instead.
if(TARGET fake_cuda)
  meshccl_suite(cuda GROUP quick SOURCES *.cpp LINKS meshccl_cuda meshccl_bench fake_cuda)
endif()
