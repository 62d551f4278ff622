// Compiles the scheduler and its prefix cache.
#include "moraine/engine/impl/scheduler.ipp"
