// Compiles the model's description and the planner.
#include "moraine/model/impl/config.ipp"
#include "moraine/model/impl/draft_file.ipp"
#include "moraine/model/impl/weights.ipp"
#include "moraine/plan/impl/plan.ipp"
