// A green context: some of a card's multiprocessors, to stand in for a smaller card. No setting of the card changes.
#pragma once

#include <cuda.h>

#include <memory>

#include "moraine/cuda/runtime.cuh"

namespace moraine::detail::cuda {

class confinement {
 public:
  /// The driver rounds `wanted` up, to a multiple of 2 or 8. The device's primary context must be current.
  confinement(int device, int wanted) {
    CUdevResource all{}, part{};
    CUdevResourceDesc description = nullptr;
    CUgreenCtx context = nullptr;
    unsigned groups = 1;
    call<decltype(&cuDeviceGetDevResource)>("cuDeviceGetDevResource", device, &all, CU_DEV_RESOURCE_TYPE_SM);
    call<decltype(&cuDevSmResourceSplitByCount)>("cuDevSmResourceSplitByCount", &part, &groups, &all, nullptr, 0,
                                                 wanted);
    call<decltype(&cuDevResourceGenerateDesc)>("cuDevResourceGenerateDesc", &description, &part, 1);
    call<decltype(&cuGreenCtxCreate)>("cuGreenCtxCreate", &context, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
    context_ = {context, find<decltype(&cuGreenCtxDestroy)>("cuGreenCtxDestroy")};
    multiprocessors_ = static_cast<int>(part.sm.smCount);
  }

  int multiprocessors() const { return multiprocessors_; }

  /// It keeps the context alive.
  std::shared_ptr<CUstream_st> make_stream(int priority) const {
    CUstream stream = nullptr;
    call<decltype(&cuGreenCtxStreamCreate)>("cuGreenCtxStreamCreate", &stream, context_.get(), CU_STREAM_NON_BLOCKING,
                                            priority);
    return {stream, [context = context_](CUstream own) { cudaStreamDestroy(own); }};
  }

 private:
  /// The program does not link the driver, since it must also start where there is none.
  template <class Function>
  static Function find(const char* name) {
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION, cudaEnableDefault), "starting");
    if (!address) throw unsupported(message("--multiprocessors: the driver lacks ", name));
    return reinterpret_cast<Function>(address);
  }

  template <class Function, class... Args>
  static void call(const char* name, Args... args) {
    if (const CUresult status = find<Function>(name)(args...); status != CUDA_SUCCESS)
      throw unsupported(message("--multiprocessors: ", name, " failed with status ", static_cast<int>(status)));
  }

  std::shared_ptr<CUgreenCtx_st> context_;
  int multiprocessors_;
};

}  // namespace moraine::detail::cuda
