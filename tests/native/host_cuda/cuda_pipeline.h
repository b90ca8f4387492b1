// The copies land only when their thread waits for them, which is the latest that a GPU may do them.
#pragma once
#include <cuda_runtime.h>

void __pipeline_memcpy_async(uint4* to, const uint4* from, size_t bytes);
inline void __pipeline_commit() {}
void __pipeline_wait_prior(size_t);
