// Compiles the planner.
#include "moraine/plan/impl/plan.ipp"
