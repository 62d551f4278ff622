// Compiles the models' descriptions.
#include "moraine/model/impl/config.ipp"
#include "moraine/model/impl/draft_head.ipp"
#include "moraine/model/impl/ngram_table.ipp"
#include "moraine/model/impl/summary.ipp"
#include "moraine/model/impl/weights.ipp"
