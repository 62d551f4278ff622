// Compiles the planner.
#include "moraine/plan/impl/plan.ipp"
#include "moraine/plan/impl/describe.ipp"
#include "moraine/plan/impl/speed.ipp"
