// Compiles the engine's sampling, scheduling and public interface.
#include "moraine/engine/impl/engine.ipp"

#include "moraine/engine/impl/expert_profile.ipp"
#include "moraine/engine/impl/generation.ipp"
#include "moraine/engine/impl/generation_job.ipp"
#include "moraine/engine/impl/sampler.ipp"
