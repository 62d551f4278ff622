// Compiles the measurements of a machine.
#include "moraine/engine/runner/impl/timing.ipp"
