meshccl_suite(rig GROUP quick LINKS meshccl_rig)
