// A dxgi.dll for beside the bridge. Its one adapter is CUDA's device, to which Linux gives the LUID 0.
// STAND_IN_LOCAL_MIB and STAND_IN_SHARED_MIB are its budgets, and it has a screen if STAND_IN_DISPLAY is set.
#include "windows/stand_in_dxgi.hpp"

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <string>

extern "C" __declspec(dllexport) HRESULT stand_in_factory(REFIID /*kind*/, void** made) asm("CreateDXGIFactory1");

HRESULT stand_in_factory(REFIID /*kind*/, void** made) {
  const char *local = std::getenv("STAND_IN_LOCAL_MIB"), *shared = std::getenv("STAND_IN_SHARED_MIB");
  std::size_t free = 0, total = 0;
  if (!local || !shared || cudaMemGetInfo(&free, &total) != cudaSuccess) return DXGI_ERROR_UNSUPPORTED;
  *made = new moraine::test::stand_in_dxgi({{.luid = 0,
                                             .local = {std::stoull(local) << 20, total - free},
                                             .shared = {std::stoull(shared) << 20, 0},
                                             .has_output = std::getenv("STAND_IN_DISPLAY") != nullptr}});
  return S_OK;
}
