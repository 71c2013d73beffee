# The top folder adds driver/, since a build without tests makes it too.
if(TARGET fake_cuda)
  meshccl_suite(fake_cuda GROUP quick LINKS fake_cuda Threads::Threads)
endif()
