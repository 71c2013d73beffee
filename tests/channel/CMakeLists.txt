meshccl_suite(channel GROUP quick LINKS meshccl_channel)
