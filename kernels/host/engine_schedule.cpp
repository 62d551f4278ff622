// Compiles the scheduler with its prefix cache, and the jobs that it runs.
#include "moraine/engine/schedule/impl/generation_job.ipp"
#include "moraine/engine/schedule/impl/prompter.ipp"
#include "moraine/engine/schedule/impl/scheduler.ipp"
