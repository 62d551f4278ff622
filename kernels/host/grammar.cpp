// Compiles the constraints that follow schemas, patterns and grammars.
#include "moraine/grammar/impl/grammar.ipp"
