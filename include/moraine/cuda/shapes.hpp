// What each kernel needs, as plain C++ functions of the operation and the GPU. Launchers and the sizing backend both
// use them, so the planner knows every grid and workspace without CUDA.
#pragma once

#include "moraine/cuda/tuning/attention.hpp"
#include "moraine/cuda/tuning/delta.hpp"
#include "moraine/cuda/tuning/patches.hpp"
#include "moraine/cuda/tuning/plain.hpp"
#include "moraine/cuda/tuning/product.hpp"
#include "moraine/cuda/tuning/residual.hpp"
#include "moraine/cuda/tuning/routing.hpp"
