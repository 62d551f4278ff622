// Compiles the engine's public interface.
#include "moraine/engine/impl/engine.ipp"
#include "moraine/engine/impl/expert_profile.ipp"
#include "moraine/engine/impl/generation.ipp"
