// Compiles the sampler.
#include "moraine/engine/decode/impl/sampler.ipp"
