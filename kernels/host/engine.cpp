// Compiles the engine's scheduling and public interface.
#include "moraine/engine/impl/engine.ipp"

#include "moraine/engine/impl/expert_profile.ipp"
#include "moraine/engine/impl/generation.ipp"
