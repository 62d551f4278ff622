// Instantiates the model for each computing backend.
#include "moraine/engine/runner/impl/runner.ipp"
