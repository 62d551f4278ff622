// Compiles check/, and the measurements of a machine that it shares with estimates of speed.
#include "moraine/check/impl/check.ipp"
#include "moraine/check/impl/layers.ipp"
#include "moraine/check/impl/pictures.ipp"
#include "moraine/engine/runner/impl/timing.ipp"
