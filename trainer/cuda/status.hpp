// Every call into CUDA, cuBLAS and cuDNN goes through check().
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

namespace stoker::trainer {

// Throws an Error that reads "the GPU could not <action>: <status>".
void check(cudaError_t status, const char* action);
void check(cublasStatus_t status, const char* action);
void check(cudnnStatus_t status, const char* action);

// After a failure that has been dealt with, or the next launch would report it.
void forget_last_error();

// NVIDIA's libraries count in int, and so do the kernels. Throws an Error for more.
int as_int(std::size_t count);

}  // namespace stoker::trainer
